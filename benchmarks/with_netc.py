"""netc through its Python interface, and the module that it emits, on its own."""

import jax
from cases import RATE, Entry

from netc import Optimizer, import_onnx
from netc.runtime import engine


def interface(case, data, gpu):
    """numpy in and numpy out, the weights too in a step."""
    net, weights = case.load(), data.params | data.state
    if case.work in ("infer", "denote"):
        model = net.compile(
            weights, engine="xla" if case.work == "infer" else "reference", dtype=case.dtype
        )

        def run():
            return [model(data.inputs)]
    elif case.work == "step":
        step = net.compile_step(Optimizer("sgd", lr=RATE), dtype=case.dtype)
        moved, moments, _ = step(weights, step.init(), data.inputs, data.targets)
        runs = {"netc": lambda: step(moved, moments, data.inputs, data.targets)}  # as a loop would
        return Entry([moved[name] for name in data.params], runs, f"jax {jax.__version__}")
    else:
        gradient = net.compile_grad(engine="reference")

        def run():
            return list(gradient(weights, data.inputs, data.targets).gradients.values())

    return Entry(run(), {"netc": run}, f"jax {jax.__version__}")


def imported(case, data, gpu):
    """The very model that ONNX Runtime is given."""
    from with_onnxruntime import model_of

    path = data.folder / "model.onnx"
    path.write_bytes(model_of(case, data).SerializeToString())
    found = import_onnx(path)
    model = found.net.compile(found.weights)
    runs = {"netc, imported": lambda: model(data.inputs)}
    return Entry([model(data.inputs)], runs, f"jax {jax.__version__}")


def module(case, data, gpu):
    """`@main` under XLA's default options, its arguments already on the device."""
    text = (
        case.load()
        .lower(
            case.batch,
            mode="infer" if case.work == "infer" else "train",
            target="gpu" if gpu else "cpu",
            dtype=case.dtype,
            optimizer=Optimizer("sgd", lr=RATE),
        )
        .text
    )
    executable = engine.Executable(text)
    arrays = [data.inputs, *data.params.values(), *data.state.values()]
    arrays += [data.targets] * (case.work == "step")
    buffers = engine.put(arrays, executable.device)
    runs = {"netc's module alone": lambda: jax.block_until_ready(executable.launch(buffers))}
    return Entry(executable(*arrays)[: len(data.params)], runs, f"jax {jax.__version__}")
