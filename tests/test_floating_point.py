"""Faults that devices and their compilers are known for. Each is tried on every target."""

import numpy as np
import pytest
from support import TARGETS, argument, assert_faithful, draw, graph_of, judge, run

from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph.window import Window
from netc.semantics import denote

pytestmark = pytest.mark.device


def window(size, stride=1, padding=((0, 0), (0, 0))):
    return Window((size, size), (stride, stride), (1, 1), padding)


def results(graph, arguments, way):
    return denote(graph, arguments) if way == "denotation" else run(graph, arguments, way)


@pytest.mark.parametrize("way", ["denotation", *TARGETS])
def test_products_keep_the_bits_that_tf32_drops(way):
    x, w = argument("x", [64, 64]), argument("w", [64, 64], shared=True)
    image, kernel = argument("image", [16, 16, 16]), argument("k", [64, 16, 2, 2], shared=True)
    graph = graph_of(p.Dot(((1,), (0,)))(x, w), p.Conv(window(2))(image, kernel))
    arguments = {
        x.name: np.full(x.type.batched(8), 1 + 2**-12 * x.type.per_example, np.float32)
        for x in graph.signature
    }
    for result in results(graph, arguments, way):
        assert (result == 64.015625).all()


def test_a_gradient_that_crops_its_padding():
    """XLA:CPU of jax 0.10.2 reads past its buffer on a conv with negative padding."""
    conv = p.Conv(window(1, padding=((0, 0), (5, 0))))
    y, kernel = argument("y", [8, 15, 7]), argument("k", [8, 8, 1, 1], shared=True)
    graph = graph_of(p.ConvInputAdjoint(conv, (15, 2))(y, kernel))
    assert_faithful(graph, draw(graph, batch=1))


@pytest.mark.parametrize("way", ["denotation", *TARGETS])
@pytest.mark.parametrize("cell", [(0, 0), (17, 33), (63, 127)])
def test_a_nan_passes_through_a_maximum(way, cell):
    x = argument("x", [64, 128])
    maxima = p.Reduce("max", (1,))(x), p.Pool("max", window(2, 2))(x), b.binary("maximum", 0, x)
    zeros = np.zeros((1, 64, 128), np.float32)
    zeros[0, *cell] = np.nan
    for y in maxima:
        assert np.isnan(results(graph_of(y), {"x": zeros}, way)[0]).sum() == 1


def test_flushed_subnormals_are_rounding():
    x = argument("x", [64])
    graph = graph_of(x * 1e-30 * 1e-10 * 1e30, b.sum_all((x * 1e-20) * (x * 1e-20)))
    assert_faithful(graph)


def statuses(expected, actual):
    graph = graph_of(argument("x", [len(expected)]) * 1)
    rows = judge(graph, {"x": np.array([expected])})([np.array([actual], np.float32)]).rows
    return [row.status for row in rows]


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ([0.0, 0.0], [1e-6, 2e-6]),
        ([1e-6, 2e-6], [0, 0]),
        ([np.nan], [1]),
        ([1.0], [np.nan]),
        ([1.0, np.inf], [1, -np.inf]),
        ([1.0, np.inf], [1, np.nan]),
        ([1.0, np.nan], [1.001, np.nan]),
    ],
)
def test_the_comparison_itself_finds_these_wrong(expected, actual):
    assert statuses(expected, actual) == ["wrong"]


def test_the_comparison_matches_like_with_like_but_trusts_no_row_without_a_number():
    assert statuses([1.0, -np.inf, np.nan], [1, -np.inf, np.nan]) == ["ok"]
    assert statuses([np.nan], [np.nan]) == ["undecided"]
