"""Gradients and steps against PyTorch's, and the Python interface to them."""

import json
from pathlib import Path

import numpy as np
import pytest
from published import named
from support import FIXTURES
from training_cases import OPTIMIZERS, SMOOTH_NET, mobilenet_case, sketch, smooth_case

import netc
from netc import NetcError, Optimizer

ORACLE = json.loads((Path(__file__).parent / "oracles" / "training.json").read_text())
NORMED = "net n(x: [4]) -> [3] { x |> dense(5) as a |> batch_norm as bn |> relu |> dense(3) as b }"
DROPPED = "net n(x: [40]) -> [3] { x |> dropout(0.25) |> dense(3) as out }"


def test_mobilenetv2s_gradients_and_statistics_are_pytorchs():
    net, expected = netc.load("mobilenetv2"), ORACLE["mobilenetv2"]
    images, params, statistics, targets = mobilenet_case()
    weights = named(net.weights, params + statistics)
    gradients, state, loss = net.compile_grad(engine="reference")(weights, images, targets)
    assert loss == pytest.approx(expected["loss"], abs=1e-10)
    norm = np.linalg.norm(np.array(expected["gradients"])[:, 0])
    errors = np.subtract([sketch(x) for x in gradients.values()], expected["gradients"])
    assert errors.shape == (158, 4)
    assert np.linalg.norm(errors, axis=0).max() < 1e-9 * norm
    sketches = [sketch(x) for x in state.values()]
    np.testing.assert_allclose(sketches, expected["statistics"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("engine", ["reference", "xla"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_ten_steps_are_pytorchs(name, engine):
    net, expected = netc.loads(SMOOTH_NET), ORACLE["optimizers"][name]
    params, batches = smooth_case()
    step = net.compile_step(Optimizer(**OPTIMIZERS[name]), engine=engine, dtype="f64")
    weights, moments = named(net.weights, params), step.init()
    for batch, expected_loss in zip(batches, expected["losses"], strict=True):
        weights, moments, loss = step(weights, moments, *batch)
        assert loss == pytest.approx(expected_loss, abs=1e-9)
    final = np.concatenate(list(weights.values()), axis=None)
    np.testing.assert_allclose(final, expected["params"], rtol=0, atol=1e-9)


def test_each_modes_signature():
    net = netc.loads(NORMED.replace("|> relu", "|> dropout(0.5)"))

    def roles(*options):
        graph = net.graph(*options)
        each = graph.signature, graph.results
        return [" ".join(dict.fromkeys(x.role for x in slots)) for slots in each]

    assert roles("infer") == ["input param state", "output"]
    assert roles("grad") == ["input param state target random", "gradient state loss"]
    assert roles("train", "adamw") == [
        "input param state optimizer target rate random",
        "param state optimizer loss",
    ]
    assert roles("train", Optimizer(lr=0.1))[0] == "input param state target random"


def data(count, width):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, width)), np.identity(3)[rng.integers(3, size=count)]


def test_the_rate_is_a_constant_or_an_argument_and_never_both():
    net = netc.loads(NORMED)
    weights, fixed, free = net.init(), net.compile_step(Optimizer(lr=0.25)), net.compile_step()
    expected = fixed(weights, {}, *data(8, 4)).weights
    for name, x in free(weights, {}, *data(8, 4), lr=0.25).weights.items():
        np.testing.assert_allclose(x, expected[name], rtol=1e-6, atol=1e-7)
    for step, lr in ((fixed, 0.1), (free, None)):
        with pytest.raises(NetcError, match="give lr once"):
            step(weights, {}, *data(8, 4), lr=lr)


def test_freezing_keeps_params_and_statistics_and_uncouples_the_examples():
    net = netc.loads(NORMED)
    assert net.check().modes["train"].coupled_by == ("bn",)
    frozen, weights = net.freeze("a", "bn"), net.init()
    assert frozen.check().modes["train"].independent
    step = frozen.compile_step(Optimizer("adamw", lr=0.1, weight_decay=0.1))
    moved = step(weights, step.init(), *data(1, 4)).weights
    assert [x for x in weights if (moved[x] != weights[x]).any()] == ["b.weight", "b.bias"]
    assert frozen.verify(mode="train").ok
    with pytest.raises(NetcError, match="no weights under c"):
        net.freeze("c")


def test_batch_norm_is_refused_over_a_single_value():
    net = netc.loads(NORMED)
    for attempt in (
        lambda: net.lower(1, mode="grad"),
        lambda: net.verify(1, mode="train"),
        lambda: net.compile_grad()(net.init(), *data(1, 4)),
        lambda: net.compile_grad(engine="reference")(net.init(), *data(1, 4)),
    ):
        with pytest.raises(NetcError, match="batch of at least 2"):
            attempt()
    assert net.verify(1).ok


def test_dropout_drops_its_share_anew_at_each_call_and_repeats_under_a_seed():
    net = netc.loads(DROPPED)
    grad, weights = net.compile_grad(), net.init()

    def kept(**seed):
        return grad(weights, *data(1, 40), **seed).gradients["out.weight"][:, 0] != 0

    masks = np.array([kept() for _ in range(50)])
    assert masks.mean() == pytest.approx(0.75, abs=0.04)
    assert len(np.unique(masks, axis=0)) == 50
    assert (kept(seed=7) == kept(seed=7)).all()


@pytest.mark.parametrize(
    ("name", "independent"), [("cifar8", True), ("mobilenetv2", False), ("tower", False)]
)
def test_check_says_of_each_mode_what_its_graph_says(name, independent):
    net = netc.load(FIXTURES / "tower.net" if name == "tower" else name)
    for mode, found in net.check().modes.items():
        assert found.independent == net.graph(mode).independent == (independent or mode == "infer")


def test_a_net_without_a_loss_or_params_says_so():
    with pytest.raises(NetcError, match="has no loss"):
        netc.loads("net n(x: [2, 4]) -> [2, 3] { x |> dense(3) }").lower(mode="grad")
    with pytest.raises(NetcError, match="no params"):
        netc.loads("net n(x: [4]) -> [4] { x * 2 }").lower(mode="grad")


@pytest.mark.parametrize(
    "options", [{"lr": 0}, {"lr": np.nan}, {"clip": -1}, {"nesterov": True}, {"method": "adam"}]
)
def test_a_senseless_optimizer_is_refused(options):
    with pytest.raises(NetcError):
        Optimizer(**options)
