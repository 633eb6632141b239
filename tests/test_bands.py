"""One example, shared among cores in bands of rows, gives what it would have given whole."""

import numpy as np
import pytest

import netc
from netc.lower import bands
from netc.lower.stages import split
from netc.lower.targets import optimise
from netc.runtime import engine
from netc.runtime.model import Model
from netc.semantics import denote

NETS = {
    "bottlenecks": """
        net bottlenecks(x: [3, 30, 12]) {
            x |> conv2d(8, 3, stride = 2) |> relu6 |> for stride in [1, 2, 1] {
                let y = it |> conv2d(24, 1) |> relu6 |> conv2d(24, 5, stride, groups = 24)
                    |> squeeze_excite(4) |> conv2d(8, 1);
                if stride == 1 { it + y } else { y }
            } as blocks |> global_avg_pool |> dense(5)
        }""",
    "dense": """
        net wide(x: [64, 22, 10]) {
            let y = x |> conv2d(64, 3) |> relu |> conv2d(20, 3, dilation = 2) |> max_pool(3, 2);
            (y |> conv_transposed(6, 3, stride = 2), y |> conv2d(18, 3, pad = 4))
        }""",
    "tokens": """
        net tokens(x: [13, 8]) {
            x |> for _ in 0..2 {
                it + (it |> layer_norm |> attention(2, causal_mask(13)) |> gelu)
            } as blocks
        }""",
}


def phases_of(graph, cores):
    return bands.in_bands(split(optimise(graph, "cpu")).examples, cores)


@pytest.mark.parametrize(("cores", "meeting"), [(2, 300), (3, 0)])
@pytest.mark.parametrize("name", NETS)
def test_bands_give_the_denotation(monkeypatch, name, cores, meeting):
    monkeypatch.setattr(engine, "cores", lambda: cores)
    monkeypatch.setattr(bands, "MEETING", meeting)
    monkeypatch.setattr(bands, "WEIGHT", 0)
    graph, rng = netc.loads(NETS[name]).graph(), np.random.default_rng(0)
    assert phases_of(graph, cores)
    arrays = {x.name: 0.3 * rng.standard_normal(x.type.batched(1)) for x in graph.signature}
    weights = {name: x for name, x in arrays.items() if name != "x"}
    results = Model(graph, weights, target="cpu", dtype="f64")(arrays["x"])
    for actual, expected in zip(results, denote(graph, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, strict=True)


def test_the_cores_meet_a_few_times_in_a_deep_net_and_never_in_a_small_one():
    assert 2 <= len(phases_of(netc.load("mobilenetv2").graph(), 2).stages) <= 10
    assert phases_of(netc.load("cifar8").graph(), 2) is None


def test_a_sum_over_the_batch_is_never_taken_in_bands():
    assert phases_of(netc.load("cifar8").graph("grad"), 2) is None


def test_a_net_that_does_no_work_has_no_bands():
    x = np.ones((1, 3), np.float32)
    assert np.array_equal(netc.loads("net n(x: [3]) { x }").compile({})(x), x)
