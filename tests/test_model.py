"""Running: an `Executable`'s checks, and a `Model`'s pieces, streams and bound weights."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from support import TARGETS, argument, graph_of

from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph.errors import NetcError
from netc.graph.window import Window
from netc.lower import lower, workspace
from netc.runtime import engine, model
from netc.runtime.engine import Executable
from netc.runtime.model import Model
from netc.semantics import denote

WIDTH = 1 << 14
"""Large enough for tiles of 4."""
X, W = argument("x", [WIDTH]), argument("w", [WIDTH], shared=True)
Y = b.unary("tanh", X * b.unary("exp", W)) / p.BatchSize()()
INDEPENDENT = graph_of(Y, b.batch_mean(Y) + W, b.batch_sum(b.sum_all(Y)), W, X)


def convolved(then):
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    y = p.Conv(window)(argument("x", [8, 64, 64]), argument("w", [8, 8, 3, 3], shared=True))
    return graph_of(b.sum_axes(b.unary("tanh", then(y)), (1, 2)))


COUPLED = convolved(lambda y: y - b.batch_mean(y))


def draw(graph, batch, seed=0, real=np.float64):
    rng = np.random.default_rng(seed)
    return {x.name: rng.standard_normal(x.type.batched(batch), real) for x in graph.signature}


def assert_denotes(graph, arrays, results):
    for actual, expected in zip(results, denote(graph, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, strict=True)


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(engine, "cores", lambda: 3)


@pytest.fixture
def workspaces_for_all(monkeypatch):
    monkeypatch.setattr(workspace, "KEPT_ANYWAY", 0)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.zeros((2, 3), np.int32)], r"x must be float32\[2, 3\], not int32\[2, 3\]"),
        ([np.zeros((2, 3))], r"not float64\[2, 3\]"),
        ([np.zeros((3, 2), np.float32)], r"not float32\[3, 2\]"),
        ([], "takes 1 arguments, not 0"),
    ],
)
def test_an_executable_refuses_arrays_that_dont_fit(arrays, message):
    executable = Executable(lower(graph_of(-argument("x", [3])), batch=2).text)
    with pytest.raises(NetcError, match=message):
        executable(*arrays)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no module", "not a valid StableHLO module"),
        ("module {}", "no function called @main"),
        ("func.func @main(%x: tensor<?xf32>) { return }", "argument 0 is tensor<.xf32>"),
    ],
)
def test_an_executable_refuses_a_module_that_it_cant_run(text, message):
    with pytest.raises(NetcError, match=message):
        Executable(text)


def test_float64_and_streams_leave_the_users_settings_alone(three_cores):
    environment = dict(os.environ)
    engine.cpu_stream(99)
    arrays = draw(INDEPENDENT, 9)
    assert Model(INDEPENDENT, {}, dtype="f64")(*arrays.values())[0].dtype == np.float64
    assert not jax.config.jax_enable_x64
    assert dict(os.environ) == environment


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bind", [False, True])
def test_any_batch_size_gives_the_denotation(three_cores, target, bind):
    weights = draw(INDEPENDENT, 1)["w"]
    run = Model(INDEPENDENT, {"w": weights} if bind else {}, target=target, dtype="f64")
    for batch in (1, 3, 13, 111 if target == "cpu" else 8):
        arrays = draw(INDEPENDENT, batch) | {"w": weights}
        assert_denotes(INDEPENDENT, arrays, run(arrays["x"]) if bind else run(*arrays.values()))


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_a_few_compilations_serve_every_batch_size(monkeypatch, target):
    compiled = []

    def counting(text, *rest, **options):
        compiled.append(text)
        return Executable(text, *rest, **options)

    monkeypatch.setattr(model, "Executable", counting)
    run = Model(graph_of(X * b.unary("exp", W)), {"w": np.ones(WIDTH, np.float32)}, target=target)
    for batch in range(1, 32):
        run(np.ones((batch, WIDTH), np.float32))
    assert len(compiled) <= 6
    assert sum("exponential" in text for text in compiled) == 1


def test_a_model_shares_no_memory_with_its_caller():
    arrays = draw(INDEPENDENT, 2)
    weights = engine.aligned(arrays["w"].copy())
    run = Model(INDEPENDENT, {"w": weights}, dtype="f64")
    weights[:] = 0
    for result in run(arrays["x"]):
        assert not np.shares_memory(result, arrays["x"])
        result[...] = 0
    assert_denotes(INDEPENDENT, arrays, run(arrays["x"]))


@pytest.mark.parametrize("graph", [INDEPENDENT, COUPLED], ids=["independent", "coupled"])
def test_concurrent_calls_give_the_same_bits_as_single_ones(three_cores, workspaces_for_all, graph):
    inputs = [list(draw(graph, 14, seed, np.float32).values()) for seed in range(4)] * 3
    alone, together = Model(graph, {}), Model(graph, {})
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda arrays: together(*arrays), inputs))
    for arrays, result in zip(inputs, results, strict=True):
        assert [x.tobytes() for x in result] == [x.tobytes() for x in alone(*arrays)]


@pytest.mark.parametrize("graph", [convolved(lambda y: y), COUPLED], ids=["independent", "coupled"])
def test_a_run_is_right_in_the_memory_that_the_last_one_left(workspaces_for_all, graph):
    run = Model(graph, {}, dtype="f64")
    for seed, batch in enumerate((3, 3, 5, 3)):
        arrays = draw(graph, batch, seed)
        assert_denotes(graph, arrays, run(*arrays.values()))


def test_coupled_examples_keep_memory_for_one_batch_size_only(workspaces_for_all):
    run = Model(COUPLED, {}, target="cpu", device=jax.devices("cpu")[0])
    for batch in (5, 4, 3):
        run(*draw(COUPLED, batch, 0, np.float32).values())
    assert [
        key[1]
        for key, x in run._executables.items()
        if not x._spare.empty() and key[0] == "examples"
    ] == [3]


def test_concurrent_callers_get_the_same_stream():
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(engine.cpu_stream, [98] * 4))) == 1


def test_code_that_cant_be_serialised_runs_on_every_stream(three_cores, monkeypatch):
    def refusing(_):
        raise jax.errors.JaxRuntimeError("UNIMPLEMENTED")

    monkeypatch.setattr(engine, "serialize", refusing)
    graph = graph_of(X * 1.2345)
    arrays = draw(graph, 40)
    assert_denotes(graph, arrays, Model(graph, {}, dtype="f64")(arrays["x"]))


def test_a_later_run_overwrites_no_result(three_cores, workspaces_for_all):
    prepared = b.unary("exp", W)
    graph = graph_of(prepared, X * prepared, b.batch_sum(X * prepared))
    run = Model(graph, {}, dtype="f64")
    calls = [draw(graph, batch, seed) for seed, batch in enumerate((4, 4, 13, 13, 4))]
    for arrays, results in [(arrays, run(*arrays.values())) for arrays in calls]:
        assert_denotes(graph, arrays, results)


def test_a_model_refuses_what_it_cant_bind_or_run():
    with pytest.raises(NetcError, match="no shared argument called v, x"):
        Model(INDEPENDENT, {"x": np.zeros(1), "v": np.zeros(1)})
    run = Model(INDEPENDENT, {"w": np.zeros(WIDTH, np.float32)})
    with pytest.raises(NetcError, match="at least one example"):
        run(np.zeros((0, WIDTH), np.float32))
    with pytest.raises(NetcError, match="takes 1 arrays, not 0"):
        run()


@pytest.mark.parametrize("batch", [1, 4, 11])
def test_results_are_the_callers_own_to_overwrite(batch):
    graph = graph_of(Y, Y, b.unary("exp", W), b.batch_sum(Y), W, X)
    x, w = np.ones((batch, WIDTH), np.float32), np.ones(WIDTH, np.float32)
    run = Model(graph, {"w": w})
    first, kept = run(x), [result.copy() for result in run(x)]
    for result, expected in zip(first, kept, strict=True):
        assert np.array_equal(result, expected)
        result[...] = -1
    assert all(map(np.array_equal, run(x), kept))
    assert all((result == -1).all() for result in first)
