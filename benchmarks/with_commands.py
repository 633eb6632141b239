"""Whole processes, from start to exit: the `netc` command, and a JAX script that exports a net."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cases import CONSTS, RATE, Entry

STEPS = 30


def python(*arguments):
    def run():
        return subprocess.run(
            [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE
        )

    return run


def command(name, case, *arguments):
    consts = (f"--set={key}={value}" for key, value in CONSTS.get(case.net, {}).items())
    return python("-m", "netc", name, case.net, *consts, *arguments)


def evaluated(module, arrays):
    """What a written module computes."""
    from netc.runtime.engine import Executable

    return Executable(module.read_text())(*arrays)


def run(case, data, gpu):
    """With the executables that the Python interface has just left in the cache."""
    weights, inputs, outputs = (data.folder / x for x in ("w.safetensors", "x.npy", "y.npy"))
    case.load().save_weights(data.params | data.state, weights)
    np.save(inputs, data.inputs)
    files = "--weights", weights, "--input", inputs, "-o", outputs
    once = command("run", case, *files, "--dtype", case.dtype)
    once()
    return Entry([np.load(outputs)], {"netc run": once}, f"jax {version('jax')}")


def train(case, data, gpu):
    """With its checksums and checkpoint. One step gives the answer, and leaves the code cached."""
    net, weights, out = case.load(), data.folder / "w.safetensors", data.folder / "run"
    net.save_weights(data.params | data.state, weights)

    def for_steps(count):
        examples = data.folder / f"{count}.npz"
        np.savez(
            examples, x=np.concatenate([data.inputs] * count), y=np.tile(data.targets, (count, 1))
        )
        files = "--data", examples, "--weights", weights, "--out", out, "--overwrite"
        plain = (
            f"--epochs 1 --held-out 0 --optimizer sgd --lr {RATE} --schedule constant --warmup 0"
        )
        return command("train", case, *files, *plain.split(), "--batch", case.batch)

    for_steps(1)()
    trained = net.load_weights(out / "checkpoint.safetensors")
    runs = {f"netc train, {STEPS} steps": for_steps(STEPS)}
    return Entry([trained[name] for name in data.params], runs, f"jax {version('jax')}")


def check(case, data, gpu):
    return Entry([], {"netc check": command("check", case)}, "")


def compile(case, data, gpu):
    module = data.folder / "netc.mlir"
    once = command("compile", case, "--batch", case.batch, "-o", module)
    once()
    answer = evaluated(module, [data.inputs, *data.params.values(), *data.state.values()])
    return Entry(answer, {"netc compile": once}, f"jaxlib {version('jaxlib')}")


def export(case, data, gpu):
    from with_jax import own_layouts

    shapes, module = data.folder / "shapes.json", data.folder / "jax.mlir"
    params, state, images = own_layouts(data)
    shapes.write_text(json.dumps([[x.shape for x in group] for group in (params, state, [images])]))
    once = python(Path(__file__).with_name("export_with_jax.py"), case.net, shapes, module)
    once()
    answer = evaluated(module, [*params, *state, images])
    return Entry(answer, {"jax.export": once}, f"jax {version('jax')}")
