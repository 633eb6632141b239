"""The prelude's layers: the conventions on which frameworks differ, and each layer's formula."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support import TARGETS, run

import netc
from netc import dsl
from netc.graph import modes
from netc.graph.errors import NetcError
from netc.graph.graph import Graph, Result
from netc.graph.primitives import Argument
from netc.graph.reverse import cotangents
from netc.semantics import denote

MEANINGS = ["denotation", *TARGETS]


def evaluate(graph, arguments, meaning):
    arguments = {x.name: np.array(arguments[x.name], np.float64) for x in graph.signature}
    results = (
        denote(graph, arguments) if meaning == "denotation" else run(graph, arguments, meaning)
    )
    return {result.name: array for result, array in zip(graph.results, results, strict=True)}


def forward_and_back(stages, x, weight, dy, meaning):
    """y, dx and dw for one example through `x |> stages`."""
    program = dsl.loads(f"net n(x: {list(np.shape(x))}) {{ x |> {stages} }}").elaborate()
    y, sources = program.outputs["output"], program.inputs + program.params
    seed = Argument("dy", "input", y.type)()
    back = cotangents({y: seed}, sources)
    named = zip(["y", "dx", "dw"], [y, *(back[source] for source in sources)], strict=False)
    graph = Graph(
        "n", (*sources, seed), tuple(Result(name, "output", node) for name, node in named)
    )
    arguments = {param.op.name: np.reshape(weight, param.shape) for param in program.params}
    arguments |= {"x": [x], "dy": np.broadcast_to(dy, (1, *y.shape))}
    return evaluate(graph, arguments, meaning)


def case(stages, x, weight=None, dy=1, tolerance=1e-6, **expected):
    return stages, x, weight, dy, tolerance, expected


CONVENTIONS = {
    "same pads at the end": case(
        "conv1d(1, 3, 2, bias = false)", [[2, 7, 1, 8]], [1, 1, 1], y=[10, 9]
    ),
    "symmetric pads both ends": case(
        "conv1d(1, 3, 2, pad = symmetric, bias = false)", [[2, 7, 1, 8]], [1, 1, 1], y=[9, 16]
    ),
    "explicit padding": case(
        "conv1d(1, 3, 2, pad = [(1, 1)], bias = false)", [[2, 7, 1, 8]], [1, 1, 1], y=[9, 16]
    ),
    "same with dilation": case(
        "conv1d(1, 3, dilation = 2, bias = false)", [[1, 2, 3, 4, 5]], [1, 1, 1], y=[4, 6, 9, 6, 8]
    ),
    "stride above kernel size": case(
        "conv1d(1, 1, 2, bias = false)", [[1, 2, 3, 4]], [2], [3, 5], dx=[6, 0, 10, 0], dw=[18]
    ),
    "transposed conv is the adjoint": case(
        "conv_transposed(1, 3, 2, pad = valid, bias = false)",
        [[1, 10]],
        [1, 2, 3],
        y=[1, 2, 13, 20, 30],
    ),
    "average counting padding": case(
        "avg_pool(3, 1, pad = 1, count_padding = true)", [[3, 6, 9]], y=[3, 6, 5]
    ),
    "average of real cells": case("avg_pool(3, 1, pad = 1)", [[3, 6, 9]], y=[4.5, 6, 7.5]),
    "average in ceil mode": case(
        "avg_pool(3, 2, ceil_mode = true)",
        [[1, 2, 3, 4]],
        y=[2, 3.5],
        dx=[1 / 3, 1 / 3, 5 / 6, 1 / 2],
    ),
    "ceil mode's cells never count": case(
        "avg_pool(3, 2, 1, count_padding = true, ceil_mode = true)", [[1, 2, 3, 4]], y=[1, 3, 2]
    ),
    "ceil mode starts no window in the padding": case(
        "max_pool(2, 2, 1, ceil_mode = true)", [[1, 2, 3]], y=[1, 3]
    ),
    "max-pool pads with -inf": case("max_pool(2, 1, pad = 1)", [[-3, -5]], y=[-3, -3, -5]),
    "a tie goes to the first": case("max_pool(2)", [[[1, 5], [5, 5]]], dx=[0, 1, 0, 0]),
    "overlapping pools add up": case("max_pool(2, 1)", [[1, 9, 2]], dx=[0, 2, 0]),
    "kinks of relu6": case("relu6", [-1, 0, 3, 6, 7], dx=[0, 0, 1, 0, 0]),
    "kink of relu": case("relu", [-1, 0, 1], dx=[0, 0, 1]),
    "kink of abs": case("abs", [-1, 0, 1], dx=[-1, 0, 1]),
    "elu far from zero": case("elu(2)", [-1000, 0, 1000], y=[-2, 0, 1000], dx=[0, 2, 1]),
    "softplus has no kink": case(
        "softplus", [-1000, 0, 1000], y=[0, math.log(2), 1000], dx=[0, 0.5, 1]
    ),
    # 1 + erf cancels to a hundredth here, which costs float32 two of its digits.
    "gelu by erf": case("gelu", [-2.7], y=[-0.00936083], tolerance=1e-4),
    "gelu by tanh": case("gelu_tanh", [-2.7], y=[-0.00888759], tolerance=1e-4),
    "large logits": case("logsumexp", [1000, 1000], y=[1000 + math.log(2)], dx=[0.5, 0.5]),
    "logsumexp of infinite rows": case(
        "logsumexp",
        [[-math.inf, -math.inf], [math.inf, 0], [-math.inf, 2]],
        y=[-math.inf, math.inf, 2],
        dx=[0, 0, 0, 0, 0, 1],
    ),
    "a log-probability near zero": case(
        "log_softmax(precise = true)",
        [[0, -40], [3, 3]],
        dy=[0, 1],
        y=[-math.exp(-40), -40, -math.log(2), -math.log(2)],
        dx=[-1, 1, -0.5, 0.5],
    ),
    "a dilated average": case("avg_pool(2, 1, 1, dilation = 2)", [[1, 2, 5]], y=[2, 3, 2]),
    "loss of large logits": case(
        "cross_entropy(tensor([1, 0]))", [1000, 1000], y=[math.log(2)], dx=[-0.5, 0.5]
    ),
    "a fully masked row": case(
        "masked_softmax(tensor([false, false]))", [0, 1], dy=[3, 5], y=[0, 0], dx=[0, 0]
    ),
    "a masked score can't swamp the rest": case(
        "masked_softmax(tensor([true, false]))", [-1e30, 1e30], dy=[3, 5], y=[1, 0], dx=[0, 0]
    ),
    "a fully masked query": case(
        "attend(x, x, tensor([false, false]))", [[0], [1]], y=[0, 0], dx=[0, 0]
    ),
    "scaled softmax": case("it / sqrt(3) |> softmax", [1e10, 2e10, 3e10], y=[0, 0, 1]),
}


@pytest.mark.parametrize("meaning", MEANINGS)
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_conventions(convention, meaning):
    stages, x, weight, dy, tolerance, expected = CONVENTIONS[convention]
    results = forward_and_back(stages, x, weight, dy, meaning)
    for name, values in expected.items():
        np.testing.assert_allclose(results[name].ravel(), values, rtol=tolerance, err_msg=name)


def train_batch_norm(batch, meaning, arguments=""):
    source = dsl.loads(f"net n(x: [1]) {{ x |> batch_norm({arguments}) as bn }}")
    program = source.elaborate(training=True)
    results = [Result("y", "output", program.outputs["output"])]
    results += [Result(old.op.name, "state", new) for old, new in program.updates.items()]
    arguments = program.inputs + program.params + program.state
    weights = {"bn.scale": [1], "bn.shift": [0], "bn.mean": [0], "bn.variance": [1]}
    graph = Graph("n", arguments, tuple(results), program.requirements)
    return evaluate(graph, weights | {"x": np.reshape(batch, (-1, 1))}, meaning)


@pytest.mark.parametrize("meaning", MEANINGS)
def test_the_running_variance_is_unbiased_and_the_normaliser_biased(meaning):
    results = train_batch_norm([1, 3], meaning)
    np.testing.assert_allclose(results["y"].ravel(), np.array([-1, 1]) / math.sqrt(1 + 1e-5), 1e-6)
    np.testing.assert_allclose([results["bn.mean"], results["bn.variance"]], [[0.2], [1.1]], 1e-6)


@pytest.mark.parametrize("meaning", MEANINGS)
def test_the_variance_survives_an_offset(meaning):
    y = train_batch_norm([9999, 10000, 10001], meaning)["y"]
    np.testing.assert_allclose(y.ravel(), np.array([-1, 0, 1]) / math.sqrt(2 / 3 + 1e-5), 1e-6)


def test_frozen_batch_norm_uses_and_keeps_its_statistics():
    results = train_batch_norm([5], "denotation", "eps = 0, frozen = true")
    assert results == {"y": 5}


def test_batch_norm_is_refused_over_a_single_value():
    with pytest.raises(NetcError, match=r"bn: batch norm can't train on a single value"):
        train_batch_norm([5], "portable")


# Each layer against its formula in numpy. `w` holds random weights, by their names in the layer.


def standardised(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def channels(v):
    return v[:, None, None]


def dense(x, w, name):
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def grouped_conv(x, w):
    """Two groups, a 2×3 kernel, stride (2, 1), dilation (1, 2), padding ((1, 0), (2, 2))."""
    padded = np.pad(x, [(0, 0), (1, 0), (2, 2)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 5), (1, 2))[:, ::2, :, :, ::2]
    y = np.einsum(
        "gihwkl,goikl->gohw", windows.reshape(2, 2, 3, 6, 2, 3), w["weight"].reshape(2, 3, 2, 2, 3)
    )
    return y.reshape(6, 3, 6) + channels(w["bias"])


def doubling_conv(x, w):
    y = np.einsum("ihw,iokl->ohkwl", x, w["weight"]).reshape(3, 10, 12)
    return y + channels(w["bias"])


def causal_attention(x, w):
    q, k, v = (dense(x[0], w, name).reshape(5, 2, 3) for name in ("query", "key", "value"))
    scores = np.where(np.tri(5, dtype=bool), np.einsum("thd,shd->hts", q, k) / 3**0.5, -np.inf)
    return dense(
        np.einsum("hts,shd->thd", special.softmax(scores, -1), v).reshape(5, 6), w, "output"
    )


def excited(x, w):
    hidden = np.maximum(0, dense(x.mean((1, 2)), w, "squeeze"))
    return x * channels(special.expit(dense(hidden, w, "excite")))


def interpolated(x, rows, columns):
    for axis, at in ((1, rows), (2, columns)):
        x = np.apply_along_axis(lambda v, at=at: np.interp(at, np.arange(len(v)), v), axis, x)
    return x


def rotated(a, b, base):
    """Each pair as a complex number, turned by its angle."""
    z = (a + 1j * b) * np.exp(1j * np.outer(np.arange(5), base ** -(np.arange(3) / 3)))
    return z.real, z.imag


def smoothed(x, target):
    return -((0.9 * target + 0.1 / 6) * special.log_softmax(x, -1)).sum(-1).mean()


FORMULAS = {
    "dense(2)": lambda x, w: x @ w["weight"] + w["bias"],
    "conv2d(6, (2, 3), (2, 1), 2, [(1, 0), 2], (1, 2))": grouped_conv,
    "conv_transposed(3, 2, 2)": doubling_conv,
    "max_pool([1, 3])": lambda x, w: x.reshape(4, 5, 2, 3).max(-1),
    "avg_pool([5, 2])": lambda x, w: x.reshape(4, 1, 5, 3, 2).mean((2, 4)),
    "it[none] |> avg_pool([2, 5, 6])": lambda x, w: x.reshape(1, 2, 1, 1, 60).mean(-1),
    "global_avg_pool": lambda x, w: x.mean((1, 2)),
    "flatten": lambda x, w: x.ravel(),
    "batch_norm(0.1)": lambda x, w: (
        (x - channels(w["mean"])) * channels(w["scale"] / np.sqrt(w["variance"] + 0.1))
        + channels(w["shift"])
    ),
    "layer_norm": lambda x, w: standardised(x, -1) * w["scale"] + w["shift"],
    "layer_norm(axis = 0)": lambda x, w: (
        standardised(x, 0) * channels(w["scale"]) + channels(w["shift"])
    ),
    "rms_norm": lambda x, w: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * w["scale"],
    "group_norm(2)": lambda x, w: (
        standardised(x.reshape(2, 60), 1).reshape(x.shape) * channels(w["scale"])
        + channels(w["shift"])
    ),
    "leaky_relu(0.2)": lambda x, w: np.maximum(x, 0.2 * x),
    "elu(0.5)": lambda x, w: np.where(x > 0, x, 0.5 * (np.exp(x) - 1)),
    "silu": lambda x, w: x * special.expit(x),
    "hard_swish": lambda x, w: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x, w: x * special.ndtr(x),
    "softplus": lambda x, w: np.logaddexp(0, x),
    "softmax(1)": lambda x, w: special.softmax(x, 1),
    "log_softmax": lambda x, w: special.log_softmax(x, -1),
    "logsumexp(0)": lambda x, w: special.logsumexp(x, 0),
    "dropout(0.5)": lambda x, w: x,
    "argmax |> embedding(3)": lambda x, w: w["weight"][x.argmax(-1)],
    "it[0] |> attention(2, causal_mask(5))": causal_attention,
    "rotary": lambda x, w: np.concatenate(rotated(x[..., :3], x[..., 3:], 1e4), -1),
    "rotary(50, interleaved = true)": lambda x, w: np.stack(
        rotated(x[..., ::2], x[..., 1::2], 50.0), -1
    ).reshape(x.shape),
    "squeeze_excite(2)": excited,
    "resize_nearest([10, 4])": lambda x, w: x.repeat(2, 1)[:, :, [0, 1, 3, 4]],
    "resize_bilinear([10, 4])": lambda x, w: interpolated(
        x, np.arange(10) / 2 - 0.25, np.arange(4) * 1.5 + 0.25
    ),
    "resize_bilinear(7, align_corners = true)": lambda x, w: interpolated(
        x, np.linspace(0, 4, 7), np.linspace(0, 5, 7)
    ),
    "cross_entropy(argmax(-x), 0.1)": lambda x, w: smoothed(x, np.eye(6)[x.argmin(-1)]),
    "cross_entropy(softmax(-x), 0.1)": lambda x, w: smoothed(x, special.softmax(-x, -1)),
    "binary_cross_entropy(real(x > 1))": lambda x, w: (
        -special.log_expit(np.where(x > 1, x, -x)).mean()
    ),
    "mean_squared_error(-x)": lambda x, w: 4 * (x**2).mean(),
}


@pytest.mark.parametrize("stages", FORMULAS)
def test_formulas(stages):
    net = netc.loads(f"net n(x: [4, 5, 6]) {{ x |> {stages} as _ }}")
    rng = np.random.default_rng(0)
    x = 3 * rng.standard_normal((4, 5, 6))
    weights = {w.name: rng.uniform(max(w.range.low, -1), 1, w.type.shape) for w in net.weights}
    (result,) = net.denote(weights, x[None])
    expected = FORMULAS[stages](x, weights)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("shape", "draw", "expected"), [("[3]", [0.1, 0.25, 0.9], [0, 8, 12]), ("[]", 0.1, [0, 0, 0])]
)
def test_dropout_in_training(shape, draw, expected):
    program = dsl.loads(f"net n(x: [3]) {{ x |> dropout(0.25, {shape}) }}").elaborate(True)
    arguments = {"x": [[3, 6, 9]], "dropout.random": [draw]}
    assert evaluate(modes.inference(program), arguments, "denotation")["output"].tolist() == [
        expected
    ]


def test_normal_draws_are_normal_and_finite_at_the_ends_of_the_uniform_ones():
    program = dsl.loads("net n(x: [4000]) { x + random_normal([4000]) }").elaborate(True)
    draws = np.random.default_rng(0).random((2, 1, 4000))
    draws[:, 0, :2] = 0, 1 - 2**-24
    arguments = dict(zip((x.op.name for x in program.randoms), draws, strict=True))
    arguments["x"] = np.zeros((1, 4000))
    (y,) = evaluate(modes.inference(program), arguments, "denotation")["output"]
    assert np.isfinite(y).all()
    assert stats.kstest(y, "norm").pvalue > 0.01


@pytest.mark.parametrize(
    "norm", ["batch_norm(8)", "layer_norm(8)", "rms_norm(8)", "group_norm(2, 8)"]
)
def test_a_size_is_not_taken_for_an_epsilon(norm):
    with pytest.raises(dsl.Diagnostic, match="a norm takes its size from its input"):
        dsl.loads(f"net n(x: [8]) {{ x |> {norm} }}").elaborate()
