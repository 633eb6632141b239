"""Several devices, and several processes on this machine's loopback interface."""

import re
import socket

import numpy as np
import pytest
from kernel_faults import first_step
from trainer import NET, assert_same_run, start, train, write_inputs

import netc
from netc.graph.optimizers import Optimizer
from netc.runtime.weights import read_weights
from netc.train.worker import Job, Worker


@pytest.mark.parametrize("normalised", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_two_devices_take_one_devices_step(normalised):
    net, optimizer = netc.loads(NET, normalised=normalised), Optimizer("momentum", clip=1.0)
    workers = [
        Worker(Job(net.source, (), optimizer, 8, "f64", device="cpu", devices=n)) for n in (1, 2)
    ]
    given = first_step(net.graph("train", Optimizer("momentum", 1.0)), 8) | {"optimizer.rate": 0.1}
    given = {name: np.asarray(x, float) for name, x in given.items()}
    batch = {name: x for name, x in given.items() if name not in workers[0]._kept}
    for worker in workers:
        worker.load(given)
        assert worker.step(batch).applied
    one, two = (x.values() for x in workers)
    assert not np.array_equal(one["conv.weight"], given["conv.weight"])
    for name in one:
        np.testing.assert_allclose(two[name], one[name], rtol=0, atol=1e-10)

    program = workers[1].run.text
    assert set(re.findall(r" (all-\w+|all-to-all|collective-\w+)\(", program)) == {"all-reduce"}
    assert "f64[4,3,8,8]" in program
    assert "f64[8,3,8,8]" not in program
    assert program.count("-alias)") == len(one)  # each kept value's buffer is donated

    spoilt = batch | {
        "image": np.where(np.arange(8)[:, None, None, None] == 7, np.nan, batch["image"])
    }
    assert not workers[1].step(spoilt).applied
    assert all(np.array_equal(x, two[name]) for name, x in workers[1].values().items())


def together(folder, flags, second="none", others=""):
    """Both processes' statuses and errors."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    line = (
        f"{write_inputs(folder)} --device cpu --coordinator 127.0.0.1:{port} --processes 2 {flags}"
    )
    processes = [
        start("none", f"{line} --process 0", folder),
        start(second, f"{line} --process 1 {others}", folder),
    ]
    try:
        errors = [x.communicate(timeout=300)[1] for x in processes]
    finally:
        for process in processes:
            process.kill()
    return [x.returncode for x in processes], errors


def test_two_processes_survive_a_kill_and_end_where_one_device_does(tmp_path):
    flags = "--out run --set normalised=true --dtype f64 --optimizer momentum"
    statuses, errors = together(tmp_path, flags, "killed")
    assert statuses == [2, -9], errors
    assert "another process of this run has ended" in errors[0]
    assert "--resume" in errors[0]
    statuses, errors = together(tmp_path, f"{flags} --resume")
    assert statuses == [0, 0], errors

    alone = train(tmp_path / "alone", normalised=True, dtype="f64", optimizer="momentum")
    ours = read_weights(tmp_path / "run/checkpoint.safetensors").tensors
    for name, x in read_weights(alone.checkpoint).tensors.items():
        np.testing.assert_allclose(ours[name], x, rtol=0, atol=1e-10)


@pytest.mark.exhaustive
def test_a_wrong_kernel_in_one_process_stops_both(tmp_path):
    statuses, errors = together(tmp_path, "--out run", "wrong_kernel")
    assert statuses == [1, 1], errors
    assert all("the kernel for dW gave a wrong result in conv" in x for x in errors)
    assert len(np.load(tmp_path / "run/failed-batch.npz")["image"]) == 8


@pytest.mark.exhaustive
def test_two_processes_resume_to_the_same_bits(tmp_path):
    assert together(tmp_path, "--out whole")[0] == [0, 0]
    assert together(tmp_path, "--out run", "killed")[0] == [2, -9]
    assert together(tmp_path, "--out run --resume")[0] == [0, 0]
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.exhaustive
def test_processes_with_different_options_refuse_to_start(tmp_path):
    statuses, errors = together(tmp_path, "--out run", others="--lr 0.01")
    assert statuses == [2, 2]
    assert all("the processes differ" in x for x in errors)
