"""The verdict on inference: sound nets pass, broken code fails, and blind probes say so."""

import hashlib
from dataclasses import replace

import faults
import numpy as np
import pytest
from support import FIXTURES

import netc
from netc.runtime.model import Model
from netc.verify import subjects

SMALL = {"size": 32}
FAULTS = ["padding_phase", "stem_epsilon", "dropped_residual", "missing_ceiling"]


@pytest.mark.device
@pytest.mark.parametrize(
    ("source", "consts"),
    [
        ("cifar8", {}),
        ("mobilenetv2", {}),
        ("mobilenetv2", {"conv_bias": True, **SMALL}),
        *((FIXTURES / f"{name}.net", {}) for name in ("unet", "gpt", "tower")),
    ],
    ids=lambda x: getattr(x, "stem", str(x)),
)
def test_sound_nets_are_faithful(source, consts):
    report = netc.load(source, **consts).verify(batch=3)
    assert (report.verdict, report.notes) == ("faithful", ())
    assert [run.path for run in report.runs] == ["@main", "@main", "model"]
    assert all({row.example for row in run.rows} == {0, 1, 2} for run in report.runs)
    assert max(row.tolerance / row.size for row in report.rows) < 1e-3


@pytest.mark.device
def test_float64_is_judged_at_its_own_rounding():
    report = netc.load("mobilenetv2", **SMALL).verify(batch=2, dtype="f64")
    assert report.ok
    assert max(row.tolerance / row.size for row in report.rows) < 1e-11


def test_the_report_records_the_module_that_compile_writes():
    net = netc.load("cifar8")
    (run,) = net.verify(batch=2, target="portable").runs
    assert run.sha256 == hashlib.sha256(net.lower(batch=2).text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("fault", "consts"),
    [(name, SMALL) for name in FAULTS]
    + [("stem_epsilon", {})]
    + [pytest.param(name, {}, marks=pytest.mark.exhaustive) for name in FAULTS],
)
def test_a_broken_lowering_is_unfaithful(monkeypatch, fault, consts):
    faults.break_lowering(monkeypatch, getattr(faults, fault))
    report = netc.load("mobilenetv2", **consts).verify(batch=1, target="portable", locate=False)
    assert report.verdict == "unfaithful"


def test_swapped_examples_are_named(monkeypatch):
    def swapping(graph, **options):
        """The module, with the last two of its examples exchanged on the way in."""
        module = netc.lower.lower(graph, **options)
        four, two = "tensor<4x3x32x32xf32>", "tensor<2x3x32x32xf32>"
        head, _, body = module.text.partition("%image")
        signature, _, body = body.partition("\n")
        swap = f"""
            %kept = stablehlo.slice %image [0:2, 0:3, 0:32, 0:32] : ({four}) -> {two}
            %last = stablehlo.slice %image [2:4, 0:3, 0:32, 0:32] : ({four}) -> {two}
            %turned = stablehlo.reverse %last, dims = [0] : {two}
            %swapped = stablehlo.concatenate %kept, %turned, dim = 0 : ({two}, {two}) -> {four}
        """
        text = f"{head}%image{signature}{swap}{body.replace('%image', '%swapped')}"
        return type("Module", (), {"text": text})

    monkeypatch.setattr(subjects, "lower", swapping)
    report = netc.load("mobilenetv2", **SMALL).verify(batch=4, target="portable", locate=False)
    assert [row.status for row in report.rows] == ["ok", "ok", "wrong", "wrong"]


def test_a_fault_in_the_models_own_path_is_found(monkeypatch):
    call = Model.__call__

    def dropping_the_last(self, images):
        return call(self, np.concatenate([images[:-1], images[:1]]))

    monkeypatch.setattr(Model, "__call__", dropping_the_last)
    report = netc.load("cifar8").verify(batch=5)
    wrong = [(x.path, row.example) for x in report.runs for row in x.rows if row.status == "wrong"]
    assert wrong == [("model", 4)]


def test_weights_that_hide_a_layer_are_inconclusive():
    net = netc.load("mobilenetv2", **SMALL)
    weights = net.init()
    weights["blocks.2.1.project.bn.scale"][:] = 0
    report = net.verify(batch=1, weights=weights, target="portable")
    assert report.verdict == "inconclusive"
    assert "blind to blocks.2.1.expand.conv, blocks.2.1.depthwise.conv" in report.doubts[0]


def test_weights_that_die_away_are_inconclusive():
    net = netc.load("cifar8")
    weights = {k: x / 30 if x.ndim > 1 else x + 0.1 for k, x in net.init().items()}
    report = net.verify(weights=weights, target="portable")
    assert report.verdict == "inconclusive"
    assert "blind to stages.0.conv1" in report.doubts[0]


def test_tiny_results_are_judged_at_their_own_scale(monkeypatch):
    net = netc.load("cifar8")
    weights = {name: x / 8 for name, x in net.init().items()}
    report = net.verify(weights=weights, target="portable")
    assert report.ok
    assert max(row.size for row in report.rows) < 1e-8
    scale = faults.once(lambda node: node is graph.results[0].node, lambda node: node * 1.001)
    graph = net.graph()
    faults.break_lowering(monkeypatch, scale)
    assert net.verify(weights=weights, target="portable").verdict == "unfaithful"


@pytest.mark.parametrize("fill", [0.0, 0.7, 255.0])
def test_a_blank_image_raises_no_false_alarm(fill):
    net = netc.load("cifar8")
    weights = {name: x + (x.ndim == 1) / 8 for name, x in net.init().items()}
    report = net.verify(weights=weights, inputs=np.full((2, 3, 32, 32), fill))
    assert report.wrong == []


def test_a_denotation_that_is_not_finite_is_inconclusive():
    report = netc.loads("net n(x: [4]) -> [4] { log(-1 - x * x) }").verify()
    assert report.verdict == "inconclusive"
    assert "not finite" in report.doubts[0]


def test_a_report_is_true_only_when_faithful():
    report = netc.loads("net n(x: [4]) -> [4] { x * 2 }").verify()
    assert report
    assert not replace(report, doubts=("a doubt",))
