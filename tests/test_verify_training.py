"""The verdict on gradients and steps."""

import faults
import numpy as np
import pytest
from support import FIXTURES, argument, graph_of, judge

import netc
from netc import Optimizer
from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph import reverse
from netc.graph.graph import rewrite
from netc.lower import lower
from netc.verify.harness import Case, verify

exhaustive = pytest.mark.exhaustive
NORMED = """net n(x: [2, 6, 6]) -> [3] {
    x |> conv2d(4, 3) as conv |> batch_norm as bn |> relu6 |> max_pool(2) |> dropout(0.2)
    |> flatten |> dense(3) as out
}"""


@pytest.mark.device
@pytest.mark.parametrize(
    ("source", "batch", "seed"),
    [("cifar8", 128, 0), ("mobilenetv2", 4, 0)]
    + [pytest.param("cifar8", 128, seed, marks=exhaustive) for seed in range(1, 30)]
    + [pytest.param("mobilenetv2", 4, seed, marks=exhaustive) for seed in range(1, 5)],
)
def test_the_bundled_steps_are_faithful(source, batch, seed):
    net = netc.load(source)
    report = net.verify(batch, mode="train", seed=seed)
    assert report.verdict == "faithful"
    params = [x.name for x in net.weights if x.role == "param"]
    assert [row.result for row in report.derivatives] == params
    zeros = [name for name in params if name.endswith("project.bn.shift")]
    assert len(zeros) == (17 if source == "mobilenetv2" else 0)
    for rows in (report.derivatives, *(run.rows for run in report.runs)):
        assert [row.result for row in rows if row.status == "zero"] == zeros


@pytest.mark.device
@pytest.mark.parametrize("mode", ["grad", "train"])
@pytest.mark.parametrize("name", ["unet", "gpt", "tower"])
def test_other_nets_need_no_code_of_their_own(name, mode):
    report = netc.load(FIXTURES / f"{name}.net").verify(3, mode=mode, optimizer="adamw")
    assert report.verdict == "faithful"


@pytest.mark.parametrize(
    ("source", "batch"), [("cifar8", 128), pytest.param("mobilenetv2", 4, marks=exhaustive)]
)
def test_a_thousandth_in_any_one_gradient_fails_and_is_named(source, batch):
    net = netc.load(source)
    names = [x.name for x in net.weights if x.role == "param"]
    names = [name for name in names if not name.endswith("project.bn.shift")]

    def subjects(graph):
        return faults.scaled_gradients(graph, lower(graph, batch=batch).text, None, names)

    program = net.program(training=True)
    report = verify(Case(program, program, "train", batch=batch), subjects)
    named = {x.path: [row.result for row in x.rows if row.status == "wrong"] for x in report.runs}
    assert named == {"@main": []} | {name: [name] for name in names}


def test_a_wrong_derivative_rule_fails_though_both_meanings_share_it(monkeypatch):
    true_rule = reverse.pull_back

    def wrong_rule(y, side, dy):
        dx = true_rule(y, side, dy)
        return dx * 1.001 if y.origin.path == "stages.1.conv2" and y.op == conv and side else dx

    net = netc.load("cifar8")
    conv = next(node.op for node in net.graph().nodes if isinstance(node.op, p.Conv))
    monkeypatch.setattr(reverse, "pull_back", wrong_rule)
    report = net.verify(mode="grad", target="portable")
    assert report.wrong == ["stages.1.conv2.weight"]
    assert {row.status for row in report.runs[0].rows} == {"ok"}


def test_a_wrong_rule_condemns_every_param_before_it_and_none_after(monkeypatch):
    true_rule = reverse.pull_back

    def averaging_max_pool(y, side, dy):
        if isinstance(y.op, p.Pool) and y.origin.path.startswith("stages.1"):
            return p.PoolAdjoint(y.op.window, y.operands[0].shape[1:])(dy / 4)
        return true_rule(y, side, dy)

    monkeypatch.setattr(reverse, "pull_back", averaging_max_pool)
    net = netc.load("cifar8")
    report = net.verify(mode="train", target="portable")
    assert report.wrong == [x.name for x in net.weights[:8]]


OPTIMIZERS = [
    Optimizer("sgd", weight_decay=1e-3),
    Optimizer("momentum", nesterov=True, weight_decay=1e-3, clip=1e3),
    Optimizer("adamw", weight_decay=1e-3, clip=1e-2),
]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda x: x.method)
def test_every_result_of_a_step_is_judged_with_clipping_active_and_not(optimizer):
    net = netc.loads(NORMED)
    report = net.verify(mode="train", optimizer=optimizer, target="portable")
    assert report.ok
    for run in report.runs:
        assert [x.result for x in run.rows] == [
            x.name for x in net.graph("train", optimizer).results
        ]
    labels = {run.path.removeprefix("@main").partition(" (")[0] for run in report.runs}
    assert labels == ({", clipping", ", not clipping"} if optimizer.clip else {""})


@pytest.mark.parametrize(
    ("optimizer", "constant"),
    [
        *((optimizer, 1e-3) for optimizer in OPTIMIZERS),  # weight decay
        (OPTIMIZERS[1], 0.9),  # momentum
        (OPTIMIZERS[2], 0.999),  # the second moment's memory
        (OPTIMIZERS[2], 1e-2),  # the limit of clipping
        (OPTIMIZERS[0], 0.1),  # batch norm's momentum
    ],
)
def test_a_wrong_constant_in_the_update_is_found(monkeypatch, optimizer, constant):
    def altered(node, _):
        wrong = 0 if constant == optimizer.weight_decay else 0.99 * constant
        return b.constant(wrong, node.shape) if b.filled_with(node) == constant else None

    faults.break_lowering(monkeypatch, lambda graph: rewrite(graph, altered))
    report = netc.loads(NORMED).verify(
        mode="train", optimizer=optimizer, target="portable", locate=False
    )
    assert report.verdict == "unfaithful"


def test_a_scalar_param_has_its_derivative_checked():
    net = netc.loads("net n(x: [3]) -> [3] { param gain: [] = 1; x * gain }")
    assert net.verify(mode="grad", target="portable").ok


@pytest.mark.parametrize("constant", [None, 1e-3])
def test_a_rate_too_small_to_show_the_step_hides_no_fault(monkeypatch, constant):
    def doubled(node, _):
        return 2 * node if constant and b.filled_with(node) == constant else None

    faults.break_lowering(monkeypatch, lambda graph: rewrite(graph, doubled))
    optimizer = Optimizer(lr=1e-9, weight_decay=1e-3)
    report = netc.loads(NORMED).verify(mode="train", optimizer=optimizer, target="portable")
    assert report.verdict == ("unfaithful" if constant else "faithful")
    assert [bool(run.wrong) for run in report.runs] == [False, bool(constant)]
    assert "shows only where the rate is an argument" in report.notes[0]


def test_a_tolerance_larger_than_its_result_is_inconclusive():
    net = netc.loads("net n(x: [8]) -> [8] { x |> for i in 0..5 { sin(30 * (it |> dense(8))) } }")
    report = net.verify(mode="grad", target="portable")
    assert report.verdict == "inconclusive"
    assert any("larger than the result itself" in doubt for doubt in report.doubts)


def at_kinks(count):
    """A gated sum whose first `count` gates are within rounding of their threshold."""
    x, dy = argument("x", [200]), argument("dy", [200])
    graph = graph_of(b.select(b.compare("gt", x * 3, 1), dy, 0))
    rng = np.random.default_rng(0)
    cells = np.where(np.arange(200) < count, 1 / 3 + rng.uniform(1, 2, 200) * 1e-9, 0.5)
    return judge(graph, {"x": cells[None], "dy": np.ones((1, 200))})


def gated(*shut):
    return [np.float32([[cell not in shut for cell in range(200)]])]


def test_a_decision_within_rounding_may_fall_either_way():
    judgement = at_kinks(10)(gated(2, 7))
    assert ([row.status for row in judgement.rows], judgement.flipped) == (["ok"], 2)


def test_allowing_for_kinks_hides_no_fault():
    judged = at_kinks(10)
    half_open = gated(2)
    half_open[0][0, 2] = 0.5
    for results in (gated(2, 50), [gated(2)[0] * 1.001], half_open):
        assert [row.status for row in judged(results).rows] == ["wrong"]


def test_too_many_kinks_are_inconclusive_unless_the_fault_is_beyond_them():
    judged = at_kinks(150)
    judgement = judged(gated(*range(0, 150, 2)))
    assert [row.status for row in judgement.rows] == ["undecided"]
    assert "150 decisions" in judgement.doubt
    assert [row.status for row in judged([gated()[0] * 20]).rows] == ["wrong"]
