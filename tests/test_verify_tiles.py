"""Independent examples are judged in tiles: in fixed memory, and as sharply as all at once."""

import threading
import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
from support import FIXTURES, argument, draw, graph_of, judge
from threadpoolctl import threadpool_info, threadpool_limits

import netc
from netc.graph import build as b
from netc.graph import primitives as p
from netc.semantics.evaluate import denote
from netc.verify import clamps, tiles
from netc.verify.blas import one_blas_thread
from netc.verify.case import Case
from netc.verify.harness import verify
from netc.verify.subjects import Subject

WIDE = netc.loads("net n(x: [4]) -> [3] { x |> dense(2048) |> relu |> dense(3) }")


@pytest.fixture
def in_threes(monkeypatch):
    def from_now_on():
        for module in (tiles, clamps):
            monkeypatch.setattr(module, "tile_size", lambda _, batch: min(batch, 3))

    return from_now_on


@pytest.mark.parametrize("mode", ["infer", "grad", "train"])
def test_the_harness_needs_no_more_memory_for_a_larger_batch(mode):
    def peak(batch):
        """Of Python and numpy. What the engine allocates is not traced."""
        tracemalloc.start()
        try:
            assert WIDE.verify(batch, mode=mode, target="portable").ok
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    WIDE.verify(2, mode=mode, target="portable")  # for the imports
    one_layer = 1024 * 2048 * 8
    assert peak(1024) < peak(128) + one_layer / 4


def scaled_by_the_batch():
    x, w = argument("x", [5]), argument("w", [5], shared=True)
    y = x * p.Replicate()(w * w) / p.BatchSize()()
    return graph_of(y, b.unary("tanh", p.BatchSum()(y)) * w, w * 3)


GRAPHS = {
    "step": lambda: netc.load("cifar8").graph("train"),
    "lookups": lambda: netc.load(FIXTURES / "gpt.net").graph("grad"),
    "results of every stage": scaled_by_the_batch,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_tiles_give_the_denotation_and_the_tolerances_of_the_whole_batch(
    monkeypatch, in_threes, name
):
    graph = GRAPHS[name]()
    arguments = draw(graph, batch=7)
    monkeypatch.setattr(tiles, "tile_size", lambda _, batch: batch)
    whole = judge(graph, arguments)
    in_threes()
    tiled = judge(graph, arguments)
    for x, y, tolerance in zip(
        tiled.reference.values, whole.reference.values, whole.tolerances, strict=True
    ):
        assert np.abs(x - y).max() < 1e-5 * tolerance.min()
    for x, y in zip(tiled.tolerances, whole.tolerances, strict=True):
        np.testing.assert_allclose(x, y, rtol=0.01)


def test_a_decision_in_any_tile_may_fall_either_way(in_threes):
    x, dy = argument("x", [4]), argument("dy", [4])
    graph = graph_of(p.BatchSum()(b.select(b.compare("gt", x * 3, 1), dy, 0)))
    cells, weights = np.full((8, 4), 0.5), np.arange(32.0).reshape(8, 4) ** 2
    cells[1, 0] = cells[4, 1] = cells[7, 2] = 1 / 3 + 1e-9
    in_threes()
    judged = judge(graph, {"x": cells, "dy": weights})

    def outcome(*shut):
        gates = np.ones((8, 4))
        gates[*zip(*shut, strict=True)] = 0
        judgement = judged([(gates * weights).sum(axis=0)])
        return judgement.rows[0].status, judgement.flipped

    assert outcome((4, 1), (7, 2)) == ("ok", 2)
    assert outcome((7, 1))[0] == "wrong"


def test_kinks_are_cleared_for_every_tile(monkeypatch, in_threes):
    graph = netc.loads("net n(x: [2, 40]) { x |> conv1d(3, 3) |> relu |> conv1d(3, 3) |> relu }")
    graph = graph.graph()
    inputs = graph_of(*clamps.thresholds(graph))

    def margins(cleared):
        arguments = draw(graph, batch=500)
        if cleared:
            clamps.clear_kinks(graph, arguments)
        return np.array([np.abs(x).min() for x in denote(inputs, arguments)])

    whole = margins(cleared=True)
    assert (whole > 5 * margins(cleared=False)).all()
    in_threes()
    np.testing.assert_allclose(margins(cleared=True), whole, rtol=0.01)
    monkeypatch.setattr(clamps, "_NEAREST", 300)
    assert (margins(cleared=True) > whole / 3).all()


def test_a_deep_nets_kinks_are_cleared_in_one_pass(monkeypatch, in_threes):
    graph = netc.loads("net n(x: [4]) { x |> for _ in 0..20 { it |> dense(4) |> relu } }").graph()
    arguments = draw(graph, batch=9)
    before = {name: x.copy() for name, x in arguments.items()}
    in_threes()
    monkeypatch.delattr(clamps, "tiles")
    clamps.clear_kinks(graph, arguments)
    assert any((arguments[name] != x).any() for name, x in before.items())


def test_overlapping_calls_give_blas_its_threads_back():
    def threads():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = ExitStack(), ExitStack()
        for call in (first, second):
            call.enter_context(one_blas_thread())
        first.close()
        assert threads() == {1}
        second.close()
        assert threads() == {2}


def test_an_interruption_ends_the_denotation_too(monkeypatch):
    begun, seen = threading.Event(), []
    true_value = tiles.Tile.value

    def value(tile, node, operands):
        if threading.current_thread() is not threading.main_thread():
            seen.append(tile.examples.stop)
            begun.set()
        return true_value(tile, node, operands)

    def interrupted(_):
        begun.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(tiles.Tile, "value", value)
    case = Case(WIDE.program(False), WIDE.program(True), batch=64_000)
    with pytest.raises(KeyboardInterrupt):
        verify(case, lambda _: [Subject("portable", "@main", interrupted)])
    assert 0 < len(seen) < 5000  # a whole run takes over 40,000
