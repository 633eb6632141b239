"""A small net, and the same net as a JAX user would write and export it."""

import os
from contextlib import nullcontext

import jax
import jax.numpy as jnp
from jax import lax

import netc
from netc.runtime.backend import backend

SOURCE = """\
block unit(x: [c, h, w], out: int) {
    x
    |> conv2d(out, 3, bias = false) as conv
    |> batch_norm as bn
    |> relu
}

net small(image: [2, 6, 6]) -> [5] {
    image |> unit(4) as first |> unit(6) as second |> max_pool(2) as pool |> flatten
    |> dense(5) as head
}
"""
NET = netc.loads(SOURCE)
NAMES = [x.name for x in NET.weights]
PARAMS = [x.name for x in NET.weights if x.role == "param"]


def logits(w, image, spoil=None, training=False):
    """Channels last inside. `spoil` has a function to apply to some layers' values."""

    def layer(name, y):
        return (spoil or {}).get(name, lambda y: y)(y)

    x = image.reshape(-1, 2, 6, 6).transpose(0, 2, 3, 1)
    for unit in ("first", "second"):
        kernel = w[f"{unit}.conv.weight"].transpose(2, 3, 1, 0)
        x = lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), precision="highest"
        )
        x = layer(f"{unit}.conv", x)
        if training:
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
        else:
            mean, variance = w[f"{unit}.bn.mean"], w[f"{unit}.bn.variance"]
        x = (x - mean) / jnp.sqrt(variance + layer(f"{unit}.epsilon", 1e-5))
        x = jax.nn.relu(x * w[f"{unit}.bn.scale"] + w[f"{unit}.bn.shift"])
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = layer("pool", x).transpose(0, 3, 1, 2).reshape(x.shape[0], -1)
    return layer("head", jnp.dot(x, w["head.weight"], precision="highest") + w["head.bias"])


def stepped(w, image, target, rate, decay=0.0):
    """The params after one step of plain SGD."""

    def loss(params):
        logs = jax.nn.log_softmax(logits(params, image, training=True))
        return -(target * logs).sum(1).mean()

    gradients = jax.grad(loss)(w)
    return {x: w[x] - rate * (gradients[x] + decay * w[x]) for x in w}


def spec(*shape):
    return jax.ShapeDtypeStruct(shape, "float32")


IMAGES, TARGETS = spec(3, 2, 6, 6), spec(3, 5)
WEIGHTS = {x.name: spec(*x.type.shape) for x in NET.weights}


def export(function, *specs):
    return jax.export.export(jax.jit(function))(*specs)


def by_name(spoil=None, images=IMAGES):
    """JAX sorts the weights by name, and keeps the names."""
    return export(lambda w, image: logits(w, image, spoil), WEIGHTS, images).mlir_module()


def by_position(names=NAMES):
    def function(x, *rest):
        return logits(dict(zip(names, rest, strict=True)), x)

    return export(function, IMAGES, *(WEIGHTS[name] for name in names)).mlir_module()


def step(rate, decay=0.0):
    params = {name: WEIGHTS[name] for name in PARAMS}
    function = lambda w, image, target: stepped(w, image, target, rate, decay)  # noqa: E731
    return export(function, params, IMAGES, TARGETS).mlir_module()


def in_process(engine, device):
    """In place of `Isolated`, whose child process would take most of a small test's time."""
    return nullcontext(backend(engine, device))


def abort(*_):
    os.abort()
