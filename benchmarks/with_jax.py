"""Idiomatic JAX: channels-last `lax` convolutions under `jax.jit`, with `jax.grad` for the step."""

import jax
import jax.numpy as jnp
import numpy as np
from architectures import EPSILON, MOMENTUM, NETS
from cases import RATE, Entry
from jax import lax


class Layers:
    def __init__(self, params, state, training):
        self.params, self.state, self.training = iter(params), iter(state), training
        self.new_state = []

    def conv(self, x, stride, padding, groups, bias):
        y = lax.conv_general_dilated(
            x,
            next(self.params),
            (stride, stride),
            (padding, padding),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )
        return y + next(self.params) if bias else y

    def batch_norm(self, x):
        scale, shift = next(self.params), next(self.params)
        mean, variance = next(self.state), next(self.state)
        if self.training:
            old_mean, old_variance, count = mean, variance, x.size // x.shape[-1]
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            self.new_state += [
                (1 - MOMENTUM) * old_mean + MOMENTUM * mean,
                (1 - MOMENTUM) * old_variance + MOMENTUM * variance * (count / (count - 1)),
            ]
        return (x - mean) * (scale * lax.rsqrt(variance + EPSILON)) + shift

    def dense(self, x):
        return x @ next(self.params) + next(self.params)

    def max_pool(self, x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def mean(self, x):
        return x.mean((1, 2))

    def flatten(self, x):
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    add = staticmethod(jnp.add)
    relu = staticmethod(jax.nn.relu)
    relu6 = staticmethod(jax.nn.relu6)


def entry(case, data, gpu):
    jax.config.update("jax_default_matmul_precision", "highest")
    net = NETS[case.net]
    params = [
        jnp.array(x.transpose(2, 3, 1, 0) if x.ndim == 4 else x) for x in data.params.values()
    ]
    state = [jnp.array(x) for x in data.state.values()]
    images = np.ascontiguousarray(data.images.transpose(0, 2, 3, 1))

    @jax.jit
    def infer(params, state, images, targets):
        return [net(Layers(params, state, training=False), images)], ()

    def loss(params, state, images, targets):
        layers = Layers(params, state, training=True)
        logs = jax.nn.log_softmax(net(layers, images))
        return -(targets * logs).sum(1).mean(), layers.new_state

    @jax.jit
    def step(params, state, images, targets):
        rest, gradients = jax.value_and_grad(loss, has_aux=True)(params, state, images, targets)
        return [x - RATE * dx for x, dx in zip(params, gradients, strict=True)], rest

    def run(images):
        work = infer if case.work == "infer" else step
        return jax.block_until_ready(work(params, state, images, data.targets))

    runs = {"JAX": lambda: run(images)}
    if gpu:
        resident = jnp.array(images)
        runs["JAX, images on the device"] = lambda: run(resident)
    answer = [np.asarray(x.transpose(3, 2, 0, 1) if x.ndim == 4 else x) for x in run(images)[0]]
    return Entry(answer, runs, f"jax {jax.__version__}")
