"""Nets on which a plainer probe or tolerance would miss a fault, or doubt sound code."""

import faults
import numpy as np
import pytest
from support import argument, graph_of, judge

import netc
from netc.graph import build as b
from netc.graph import primitives as p


def net(body, x="[4, 6, 6]", more=""):
    return netc.loads(f"net n(x: {x}) {{ {body} }} {more}")


def verdict_with(monkeypatch, fault, subject, **options):
    assert subject.verify(target="portable", **options).verdict == "faithful"
    faults.break_lowering(monkeypatch, fault)
    return subject.verify(target="portable", **options).verdict


@pytest.mark.parametrize(
    "before",
    [
        "x |> flatten",
        "x |> conv2d(8, 3) |> avg_pool(2)",
        "x |> conv2d(8, 3, bias = false) |> max_pool(2)",
        "x |> flatten |> dense(32) |> rms_norm",
        "(x + (x |> conv2d(4, 3, bias = false)))",
    ],
)
def test_a_ceiling_is_reached_where_no_bias_feeds_it(monkeypatch, before):
    no_ceiling = faults.once(lambda x: x.op == p.Binary("minimum"), lambda x: x.operands[1])
    assert verdict_with(monkeypatch, no_ceiling, net(f"{before} |> relu6")) == "unfaithful"


def test_epsilon_shows_under_frozen_statistics(monkeypatch):
    frozen = net("x |> conv2d(8, 3) |> batch_norm(frozen = true) |> relu |> flatten |> dense(5)")
    assert verdict_with(monkeypatch, faults.stem_epsilon, frozen) == "unfaithful"


def test_one_huge_cell_lends_the_others_no_tolerance(monkeypatch):
    masked = net("(x |> dense(4)) + tensor([0, 0, 0, -1e6])", "[8]")
    off = faults.once(lambda x: isinstance(x.op, p.Dot), lambda x: x * 1.01)
    assert verdict_with(monkeypatch, off, masked) == "unfaithful"


def test_a_whole_power_of_a_negative_number_has_a_gradient():
    assert net("(x |> dense(6)) ** 2 |> dense(3)", "[8]").verify(mode="grad").verdict == "faithful"


def test_a_layer_behind_a_stopped_gradient_is_seen():
    subject = net("x |> dense(6) |> stop_gradient |> dense(3)", "[8]")
    assert [subject.verify(mode=mode).verdict for mode in ("infer", "grad")] == ["faithful"] * 2


def test_a_layer_behind_an_argmax_is_seen(monkeypatch):
    negated = faults.once(lambda x: isinstance(x.op, p.Dot), lambda x: -x)
    subject = net("x |> dense(10) |> argmax(0)", "[8]")
    assert verdict_with(monkeypatch, negated, subject) == "unfaithful"


def test_a_decision_that_no_error_would_change_is_blind():
    assert net("tanh(x |> dense(3)) > 2", "[8]").verify().verdict == "inconclusive"


RANGED = "param gain: [] = 0.5 within (0.25, 0.75); (x |> dense(3)) * gain"


@pytest.mark.parametrize("engine", ["reference", "xla"])
def test_a_step_stops_at_the_end_of_a_range(engine):
    subject = net(RANGED, "[8]")
    step, x = subject.compile_step(engine=engine), np.ones((1, 8))
    ends = [step(subject.init(), {}, x, [y], lr=1e3).weights["gain"] for y in np.eye(3)]
    assert set(map(float, ends)) == {0.25, 0.75}


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_the_end_of_a_range_hides_no_step(monkeypatch, optimizer):
    def longer(node):
        start, step = node.operands
        return start - step * b.constant(1.01)

    def is_step(node):
        return node.op == p.Binary("subtract") and node.origin.path == "optimizer.gain"

    fault, options = faults.once(is_step, longer), {"mode": "train", "optimizer": optimizer}
    assert verdict_with(monkeypatch, fault, net(RANGED, "[8]"), **options) == "unfaithful"


def test_a_sum_of_sums_may_be_added_as_one():
    cubes = netc.loads("""
        net n(x0: [3, 23]) { param gain: [3, 23] = 1; avg_pool((x0 * gain) ** 3, 2, pad = same) }
        loss(y) against (target0: [3, 12]) { sum(y * target0) }
    """)
    assert cubes.verify(17, mode="train", target="portable", seed=2003).verdict == "faithful"


def test_a_weight_that_has_no_initialiser_must_be_given_but_can_be_probed():
    tabled = net("state table: [8] = none; x * table |> dense(2)", "[8]")
    with pytest.raises(netc.NetcError, match="table is declared `= none`"):
        tabled.init()
    assert tabled.verify(mode="grad").verdict == "faithful"


@pytest.mark.parametrize(
    "square", [lambda x: x * x, lambda x: x**2, lambda x: p.Dot(((), ()), ((0,), (0,)))(x, x)]
)
def test_the_square_of_rounding_noise_is_allowed_what_the_noise_is(square):
    """Such is the variance of a constant layer."""
    x = argument("x", [64])
    noise, arguments = x * 3 / 3 - x, {"x": np.linspace(1, 2, 64)[None]}
    (allowed,) = judge(graph_of(noise), arguments).tolerances
    judged = judge(graph_of(square(noise)), arguments)
    errors = (np.full((1, 64), (share * allowed) ** 2) for share in (0.6, 2))
    assert [judged.tolerances[0] > error.max() for error in errors] == [True, False]
