"""Whatever stops a run, nothing is lost, and it resumes to the same bits."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
from kernel_faults import Fault, always
from trainer import NET, OPTIONS, assert_same_run, examples, start, train, write_inputs

import netc
from netc.graph.checksums import Checksum
from netc.graph.errors import NetcError
from netc.graph.guard import Outcome
from netc.runtime import model
from netc.runtime.weights import read_weights, write_weights
from netc.train import worker
from netc.train.settings import Corrupted


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return train(tmp_path_factory.mktemp("uninterrupted")).checkpoint.parent


def saved_step(folder):
    metadata = read_weights(folder / "checkpoint.safetensors").metadata
    return json.loads(metadata["netc.training"])["step"]


def assert_resumes(folder, step, uninterrupted):
    assert saved_step(folder) == step
    train(folder, resume=True)
    assert_same_run(folder, uninterrupted)


def assert_same_weights(run, folder):
    expected = read_weights(folder / "checkpoint.safetensors").tensors
    assert all(np.array_equal(x, expected[name]) for name, x in run.weights.items())


def ended(process):
    _, err = process.communicate(timeout=300)
    return process.returncode, err


@pytest.mark.parametrize("step", [1, 5, 8, 15])
@pytest.mark.parametrize("every", [0, 1e9])
def test_a_run_resumes_from_any_step(tmp_path, uninterrupted, step, every):
    def stop(record):
        if (record["event"], record["step"]) == ("step", step):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(tmp_path, progress=stop, checkpoint_every=every)
    assert_resumes(tmp_path, (step - 1) // 5 * 5 if every else step - 1, uninterrupted)


def test_killed_during_a_checkpoints_write(tmp_path, uninterrupted):
    status, _ = ended(start("killed_in_a_write", f"{write_inputs(tmp_path)} --out run", tmp_path))
    assert status == -signal.SIGXFSZ
    (draft,) = (tmp_path / "run").glob(".netc-*")
    assert 0 < draft.stat().st_size < (tmp_path / "run/checkpoint.safetensors").stat().st_size
    assert_resumes(tmp_path / "run", 5, uninterrupted)


def test_an_interrupt_saves_the_last_step(tmp_path, uninterrupted):
    def interrupt(record):
        if record["step"] == 8:
            signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, progress=interrupt)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert_resumes(tmp_path, 8, uninterrupted)


@pytest.mark.exhaustive
def test_a_request_to_end_saves_the_last_step(tmp_path, uninterrupted):
    status, err = ended(start("terminated", f"{write_inputs(tmp_path)} --out run", tmp_path))
    assert (status, err) == (130, "interrupted: go on with --resume\n")
    assert_resumes(tmp_path / "run", 8, uninterrupted)


@pytest.mark.exhaustive
def test_a_limit_on_the_size_of_files(tmp_path, uninterrupted):
    status, err = ended(start("over_quota", f"{write_inputs(tmp_path)} --out run", tmp_path))
    assert (status, err) == (2, "error: can't write run/checkpoint.safetensors: File too large\n")
    assert_resumes(tmp_path / "run", 5, uninterrupted)


def test_a_full_disk(tmp_path, uninterrupted):
    """On a small file system that only the test's own processes see."""
    (tmp_path / "disk").mkdir()
    shell, mount = ["unshare", "-rm", "sh", "-c"], "mount -t tmpfs -o size=256k none disk"
    if not shutil.which("unshare") or subprocess.run([*shell, mount], cwd=tmp_path).returncode:
        pytest.skip("this system lets no user mount a file system")
    script = f'{mount}; "$@"; status=$?; cp -r disk/run .; exit $status'
    line = f"{write_inputs(tmp_path)} --out disk/run"
    status, err = ended(start("disk_filled", line, tmp_path, [*shell, script, "sh"]))
    assert status == 2
    assert err == "error: can't write disk/run/checkpoint.safetensors: No space left on device\n"
    assert_resumes(tmp_path / "run", 5, uninterrupted)


def break_kernel(monkeypatch, calls):
    """At these calls of the step, counted from 1, the conv's weight gradient misreads its rows."""

    def unreliable(graph, bound, **options):
        good = model.Model(graph, bound, **options)
        if graph.results[-1].name != "report":
            return good
        with monkeypatch.context() as patched:
            patched.setattr(model, "optimise", always(Fault("conv", "dW", "rows out of order")))
            bad = model.Model(graph, bound, **options)
        turns = (bad if call in calls else good for call in range(1, 99))
        return lambda *arrays: next(turns)(*arrays)

    monkeypatch.setattr(worker, "Model", unreliable)


def test_a_passing_fault_is_retried_and_leaves_no_trace(tmp_path, uninterrupted, monkeypatch):
    break_kernel(monkeypatch, {8})
    seen = []
    run = train(tmp_path, progress=seen.append, device="cpu")
    (retry,) = (x for x in seen if x["event"] == "retry")
    assert (retry["step"], retry["layer"], retry["kernel"]) == (8, "conv", "dW")
    assert_same_weights(run, uninterrupted)


def test_a_lasting_fault_stops_the_run(command, tmp_path, uninterrupted, monkeypatch):
    with monkeypatch.context() as patched:
        break_kernel(patched, {8, 9})
        done = command(f"{write_inputs(tmp_path)} --out run --json --device cpu")
    assert done.status == 1
    assert "step 8 failed twice, and was not applied: the kernel for dW" in done.err
    assert "⟨dW, W⟩" in done.err
    assert "may be rounding" not in done.err
    report = json.loads(done.out)
    assert [report[x] for x in ("status", "layer", "kernel")] == ["corrupted", "conv", "dW"]
    assert np.load(tmp_path / "run/failed-batch.npz")["image"].shape == (8, 3, 8, 8)
    assert saved_step(tmp_path / "run") == 7
    assert_same_weights(train(tmp_path / "run", resume=True), uninterrupted)
    assert '"event": "failure"' in (tmp_path / "run/metrics.jsonl").read_text()


@pytest.mark.exhaustive
def test_without_checksums_the_same_fault_goes_unnoticed(tmp_path, uninterrupted, monkeypatch):
    break_kernel(monkeypatch, {8, 9})
    run = train(tmp_path, checksums=False, device="cpu")
    expected = read_weights(uninterrupted / "checkpoint.safetensors").tensors
    assert abs(run.weights["conv.weight"] - expected["conv.weight"]).max() > 1e-3


def test_a_marginal_alarm_says_how_to_go_on(tmp_path, monkeypatch):
    alarm = Outcome(False, 1.0, 1.0, [Checksum("conv", "dW", 2e-6, 1e-6, (1.0, 1.0, None))])
    monkeypatch.setattr(worker.Worker, "step", lambda *_: alarm)
    with pytest.raises(Corrupted, match=r"may be rounding.*--no-checksums"):
        train(tmp_path)


def test_only_the_same_net_resumes(tmp_path, uninterrupted):
    shutil.copytree(uninterrupted, run := tmp_path / "run")
    with pytest.raises(NetcError, match="had another net"):
        netc.loads(NET.replace("relu", "tanh")).train(examples(), run, resume=True, **OPTIONS)
    netc.loads(f"# a comment\n{NET}").train(examples(), run, resume=True, **OPTIONS)
    assert_same_run(run, uninterrupted)


def test_divergence_blames_no_kernel_and_keeps_the_checkpoint(tmp_path):
    with pytest.raises(Corrupted, match="lower --lr") as caught:
        train(tmp_path, lr=1e30)
    assert (caught.value.layer, saved_step(tmp_path)) == (None, 0)
    assert (tmp_path / "failed-weights.safetensors").exists()


def test_a_run_is_never_overwritten_unasked(tmp_path, uninterrupted):
    shutil.copytree(uninterrupted, run := tmp_path / "run")
    images, labels = examples()
    for options, message in (
        ({}, "already has checkpoint.safetensors"),
        ({"resume": True, "lr": 0.01}, "had lr 0.02, not 0.01"),
        ({"resume": True, "data": (images[::-1], labels[::-1])}, "other data"),
        ({"resume": True, "epochs": 2}, "past 2 epochs"),
        ({"overwrite": True, "data": (images, labels + 1)}, "labels run from 0 to 2"),
    ):
        with pytest.raises(NetcError, match=message):
            train(run, **options)
        assert_same_run(run, uninterrupted)
    assert train(run, resume=True).steps == 15
    assert_same_run(run, uninterrupted)
    assert len(train(run, resume=True, epochs=4).epochs) == 4
    train(run, overwrite=True)
    assert_same_run(run, uninterrupted)


def test_one_folder_has_one_trainer(tmp_path):
    def intrude(_):
        train(tmp_path, overwrite=True)

    with pytest.raises(NetcError, match="another process is training"):
        train(tmp_path, progress=intrude)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({}, "no run to resume"), ({"netc.training": '{"format": 2}'}, "from a later netc")],
)
def test_only_a_checkpoint_of_a_known_format_is_resumed(tmp_path, metadata, message):
    write_weights(tmp_path / "checkpoint.safetensors", {}, "small", {}, metadata=metadata)
    with pytest.raises(NetcError, match=message):
        train(tmp_path, resume=True)
