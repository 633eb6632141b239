"""A small run that tests repeat, and its mishaps. As a script: `trainer.py MISHAP ARGUMENTS`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import netc
from netc.runtime.weights import read_weights

NET = """
const normalised = false;

net small(image: [3, 8, 8]) -> [3] {
    let x = image |> conv2d(4, 3, stride = 2) as conv;
    (if normalised { x |> batch_norm as bn } else { x })
    |> relu |> flatten |> dropout(0.1) |> dense(3) as classifier
}
"""
OPTIONS = {"epochs": 3, "batch": 8, "flip": True, "crop": 1, "lr": 0.02}
FLAGS = "--epochs 3 --batch 8 --flip --crop 1 --lr 0.02"
STEPS = 15


def examples(count=50):
    """An image's class is its brightest channel."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(0).integers(0, 128, (count, 3, 8, 8), np.uint8)
    images[np.arange(count), labels] += 100
    return images, labels


def train(out, data=None, normalised=False, **options):
    return netc.loads(NET, normalised=normalised).train(
        data or examples(), out, **OPTIONS | options
    )


def write_inputs(folder):
    """The start of a command for the same run, in that folder."""
    (folder / "small.net").write_text(NET)
    np.savez(folder / "data.npz", *examples())
    return f"train small.net --data data.npz {FLAGS}"


def assert_same_run(first, second):
    """To the last bit: the weights, the optimizer's state, the position and the metrics."""
    ours, theirs = (read_weights(x / "checkpoint.safetensors") for x in (first, second))
    assert ours.metadata == theirs.metadata
    assert {k: x.tobytes() for k, x in ours.tensors.items()} == {
        k: x.tobytes() for k, x in theirs.tensors.items()
    }
    assert (first / "metrics.jsonl").read_text() == (second / "metrics.jsonl").read_text()
    assert sorted(x.name for x in first.iterdir()) == sorted(x.name for x in second.iterdir())


def start(mishap, line, folder, before=()):
    command = [*before, sys.executable, __file__, mishap, *line.split()]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=folder, stdout=pipe, stderr=pipe, text=True)


# Each mishap gives a patch, under which the command runs.


def after_step(step, action):
    from netc.cli.train import _Display

    def show(_, record):
        if (record["event"], record["step"]) == ("step", step):
            action()

    return patch.object(_Display, "show", show)


def none():
    return patch.dict({})


def killed():
    return after_step(8, lambda: os.kill(os.getpid(), signal.SIGKILL))


def terminated():
    return after_step(8, lambda: os.kill(os.getpid(), signal.SIGTERM))


def killed_in_a_write():
    """With half of the second epoch's checkpoint on the disk."""
    from safetensors.numpy import save

    saves = []

    def counted(*arguments):
        saves.append(content := save(*arguments))
        if len(saves) == 3:  # the kernel then ends the process, in the middle of its write
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            _limit_files(len(content) // 2)
        return content

    return patch("safetensors.numpy.save", counted)


def over_quota():
    return after_step(8, lambda: _limit_files(2500))


def _limit_files(size):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def disk_filled():
    def fill():
        with suppress(OSError), Path("disk/filler").open("wb", buffering=0) as file:
            for _ in range(1024):  # more than the test's disk holds
                file.write(bytes(1024))

    return after_step(8, fill)


def wrong_kernel():
    """In this process's worker alone."""
    import trainer

    return patch("netc.train.cluster._join", trainer.join_with_a_wrong_kernel)


def join_with_a_wrong_kernel(job, cluster):
    from kernel_faults import Fault, always

    from netc.train.cluster import _join

    with patch("netc.runtime.sharded.optimise", always(Fault("conv", "dW", "rows out of order"))):
        _join(job, cluster)


if __name__ == "__main__":
    from netc.cli.main import main

    with globals()[sys.argv.pop(1)]():
        main()
