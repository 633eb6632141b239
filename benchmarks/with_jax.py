"""Idiomatic JAX: channels-last `lax` convolutions under `jax.jit`, with `jax.grad` for the step.

In bf16, as with Flax's `dtype`, activations are bf16, and params and statistics stay float32.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from architectures import EPSILON, MOMENTUM, NETS
from cases import RATE, Entry
from jax import lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


class Layers:
    def __init__(self, params, state, training, dtype=jnp.float32):
        self.params, self.state, self.training = iter(params), iter(state), training
        self.dtype, self.new_state = dtype, []

    def weight(self):
        return next(self.params).astype(self.dtype)

    def conv(self, x, stride=1, padding=(0, 0), groups=1, bias=True):
        y = lax.conv_general_dilated(
            x.astype(self.dtype),
            self.weight(),
            (stride, stride),
            (padding, padding),
            dimension_numbers=LAYOUT,
            feature_group_count=groups,
        )
        return y + self.weight() if bias else y

    def conv_transposed(self, x):
        y = lax.conv_transpose(x, self.weight(), (2, 2), "VALID", None, LAYOUT, True)
        return y + self.weight()

    def batch_norm(self, x):
        x, scale, shift = x.astype(jnp.float32), next(self.params), next(self.params)
        mean, variance = next(self.state), next(self.state)
        if self.training:
            old_mean, old_variance, count = mean, variance, x.size // x.shape[-1]
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            self.new_state += [
                (1 - MOMENTUM) * old_mean + MOMENTUM * mean,
                (1 - MOMENTUM) * old_variance + MOMENTUM * variance * (count / (count - 1)),
            ]
        return ((x - mean) * (scale * lax.rsqrt(variance + EPSILON)) + shift).astype(self.dtype)

    def layer_norm(self, x, epsilon):
        y = jax.nn.standardize(x.astype(jnp.float32), epsilon=epsilon)
        return (y * next(self.params) + next(self.params)).astype(self.dtype)

    channel_norm = layer_norm

    def dense(self, x):
        return x @ self.weight() + self.weight()

    def attend(self, query, key, value, heads, causal):
        split = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
        return jax.nn.dot_product_attention(*split, is_causal=causal).reshape(query.shape)

    def tokens(self, x):
        first = jnp.broadcast_to(self.weight(), (len(x), 1, x.shape[-1]))
        return jnp.concatenate([first, x.reshape(len(x), -1, x.shape[-1])], 1) + self.weight()

    def embed(self, tokens):
        positions, table = self.weight(), self.weight()
        return table[tokens] + positions[: tokens.shape[1]], table

    def unembed(self, x, table):
        return x @ table.T

    def max_pool(self, x, size, padding):
        edges = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), edges)

    def mean(self, x):
        return x.mean((1, 2))

    def first(self, x):
        return x[:, 0]

    def flatten(self, x):
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def concat(self, x, y):
        return jnp.concatenate([x, y], -1)

    def gate(self, x, gates):
        return x * gates[:, None, None]

    def gain(self, x):
        return x * self.weight()

    def gelu(self, x, approximation):
        return jax.nn.gelu(x, approximate=approximation == "tanh")

    add = staticmethod(jnp.add)
    relu = staticmethod(jax.nn.relu)
    relu6 = staticmethod(jax.nn.relu6)
    silu = staticmethod(jax.nn.silu)
    sigmoid = staticmethod(jax.nn.sigmoid)


def own_layouts(data):
    params = [x.transpose(2, 3, 1, 0) if x.ndim == 4 else x for x in data.params.values()]
    inputs = data.inputs.transpose(0, 2, 3, 1) if data.inputs.ndim == 4 else data.inputs
    return params, list(data.state.values()), np.ascontiguousarray(inputs)


def entry(case, data, gpu):
    if case.dtype == "f32":
        jax.config.update("jax_default_matmul_precision", "highest")
    net, dtype = NETS[case.net], jnp.bfloat16 if case.dtype == "bf16" else jnp.float32
    *weights, inputs = own_layouts(data)
    params, state = jax.tree.map(jnp.array, weights)

    @jax.jit
    def infer(params, state, inputs, targets):
        return [net(Layers(params, state, False, dtype), inputs).astype(jnp.float32)], ()

    def loss(params, state, inputs, targets):
        layers = Layers(params, state, True, dtype)
        logs = jax.nn.log_softmax(net(layers, inputs).astype(jnp.float32))
        if targets.dtype == jnp.int32:
            return -jnp.take_along_axis(logs, targets[..., None], -1).mean(), layers.new_state
        return -(targets * logs).sum(1).mean(), layers.new_state

    @partial(jax.jit, donate_argnums=0)
    def step(params, state, inputs, targets):
        rest, gradients = jax.value_and_grad(loss, has_aux=True)(params, state, inputs, targets)
        return [x - RATE * dx for x, dx in zip(params, gradients, strict=True)], rest

    def run(inputs):
        if case.work == "infer":
            return jax.block_until_ready(infer(params, state, inputs, data.targets))
        params[:], rest = jax.block_until_ready(step(params, state, inputs, data.targets))
        return params, rest

    runs = {"JAX": lambda: run(inputs)}
    if gpu:
        resident = jnp.array(inputs)
        runs["JAX, images on the device"] = lambda: run(resident)
    order = (0, 3, 1, 2) if case.work == "infer" else (3, 2, 0, 1)
    answer = [np.array(x.transpose(order) if x.ndim == 4 else x) for x in run(inputs)[0]]
    return Entry(answer, runs, f"jax {jax.__version__}")
