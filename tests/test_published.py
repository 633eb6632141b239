"""The bundled nets against figures that another project published."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from published import case, fingerprint, named
from support import TARGETS, judge, run

import netc
from netc.semantics import denote

FORWARD = {
    "cifar8_forward": ("cifar8", {}),
    "mobilenetv2_10": ("mobilenetv2", {}),
    "mobilenetv2_1000": ("mobilenetv2", {"classes": 1000}),
    "mobilenetv2_1000_eps1e-3": ("mobilenetv2", {"classes": 1000, "eps": 1e-3}),
}
BATCHES = [1, 2, 7, 32]


@cache
def forward(name):
    source, consts = FORWARD[name]
    net = netc.load(source, **consts)
    graph = net.graph()
    return net, graph, named(graph.signature, case(name)[1])


@cache
def judged(name):
    return judge(*forward(name)[1:])


def assert_published(name, logits):
    """Each example against its stored logits, and the rest of them against the denotation's."""
    stored = np.array(case(name)[0]["logits"])
    which = np.arange(len(logits)) % len(stored)
    tolerance = judged(name).tolerances[0][which, None]
    exact = judged(name).reference.values[0][which]  # all the logits, as the tolerance covers
    assert tolerance.max() < 2e-4 * np.abs(exact).max()
    assert (np.abs(logits[:, :10] - stored[which]) <= tolerance).all()
    assert (np.abs(logits - exact) <= tolerance).all()


def repeated(images, batch):
    return images[np.arange(batch) % len(images)]


@pytest.mark.parametrize("name", FORWARD)
def test_the_denotation(name):
    figures, (images, *arrays) = case(name)
    net, graph, _ = forward(name)
    assert [list(x.type.batched(len(images))) for x in graph.signature] == [
        shape for _, _, shape in figures["signature"]
    ]
    logits = net.denote(named(net.weights, arrays), images)
    np.testing.assert_allclose(logits[:, :10], figures["logits"], rtol=0, atol=1e-10)
    np.testing.assert_allclose(fingerprint(logits), figures["fingerprint"], rtol=0, atol=1e-10)


# Every net meets every target and every batch size. `--exhaustive` tries every combination.
@pytest.mark.parametrize(
    ("name", "target", "batch"),
    [
        pytest.param(
            name,
            target,
            batch,
            marks=[] if i == 0 or (i + j - k) % 4 == 0 else [pytest.mark.exhaustive],
        )
        for i, name in enumerate(FORWARD)
        for j, target in enumerate(TARGETS)
        for k, batch in enumerate(BATCHES)
    ],
)
def test_every_target(name, target, batch):
    _, graph, arguments = forward(name)
    (logits,) = run(graph, arguments | {"image": repeated(arguments["image"], batch)}, target)
    assert_published(name, logits)


@pytest.mark.parametrize("name", ["cifar8_forward", "mobilenetv2_10"])
def test_the_model_at_any_batch_size(name):
    net, _, arguments = forward(name)
    model = net.compile({x.name: arguments[x.name] for x in net.weights})
    for batch in BATCHES:
        assert_published(name, model(repeated(arguments["image"], batch)))


def test_mobilenetv2_has_the_stated_signature_and_one_reduction():
    net = netc.load("mobilenetv2")
    module = net.lower(batch=2)
    roles = [x.role for x in module.graph.signature]
    assert roles == ["input"] + ["param"] * 158 + ["state"] * 104
    assert net.check().parameters == 2_236_682
    assert "%blocks.1.0.expand.conv.weight: tensor<96x16x1x1xf32>" in module.text
    assert re.findall(r"stablehlo\.reduce\b.*dimensions = \[(.*?)\]", module.text) == ["2, 3"]
    assert len(re.findall(r"stablehlo\.reduce\b", module.text)) == 1
    source = Path(netc.__file__).parent / "nets" / "mobilenetv2.net"
    assert len(source.read_text("utf-8").splitlines()) <= 50


@cache
def step():
    graph = netc.load("cifar8").graph("train", netc.Optimizer("sgd", lr=0.1))
    return graph, named(graph.signature, case("cifar8_train_step")[1])


@cache
def judged_step():
    return judge(*step())


def assert_published_step(results):
    figures, (_, *params, _) = case("cifar8_train_step")
    steps = [fingerprint(old - new) for old, new in zip(params, results[:-1], strict=True)]
    np.testing.assert_allclose(steps, figures["steps"], rtol=0, atol=1e-10)


def test_the_denotation_of_cifar8s_step():
    graph, arguments = step()
    assert len(graph.arguments) == 24
    assert_published_step(denote(graph, arguments))


@pytest.mark.parametrize("target", TARGETS)
def test_cifar8s_step_in_float64(target):
    assert_published_step(run(*step(), target, "f64"))


@pytest.mark.parametrize("target", TARGETS)
def test_cifar8s_step_in_float32(target):
    rows = judged_step()(run(*step(), target)).rows
    assert {row.status for row in rows} == {"ok"}
    assert max(row.tolerance / row.size for row in rows) < 1e-3
