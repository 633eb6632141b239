"""The importer against ONNX's own tests and its evaluator: it is right, or it refuses."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_graphs import random_model
from onnx_nodes import CLAIMED, SELF_CONTRADICTING, assert_compiled_passes, cases, outcome

import netc
from netc.convert.onnx.ops import EXPANDED, FOLDED, RULES
from netc.convert.onnx.translate import Untranslatable

PAGE = (Path(__file__).parent.parent / "docs/onnx.md").read_text("utf-8")
SLOW = {"Attention", "several"}


@cache
def ways(op):
    return [outcome(case)[0] for case in cases()[op]]


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=[pytest.mark.exhaustive] * (op in SLOW))
        for op in sorted({*CLAIMED, "several"})
    ],
)
def test_a_node_test_passes_or_is_refused(op):
    assert set(ways(op)) - {"refused"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("op", sorted({*RULES, *EXPANDED}))
def test_the_nets_pass_when_compiled_in_float64(op):
    for case, way in zip(cases()[op], ways(op), strict=True):
        if way != "refused":
            assert_compiled_passes(case, way)


def test_the_tests_that_are_left_out_fail_on_onnx_itself():
    assert len(cases()[SELF_CONTRADICTING]) == 18
    for case in cases()[SELF_CONTRADICTING]:
        (x,), (expected,) = case.data_sets[0]
        (y,) = ReferenceEvaluator(case.model).run(None, {"x": x})
        assert not np.allclose(y, expected, case.rtol, case.atol)


@pytest.mark.exhaustive
def test_the_manual_gives_the_counts():
    if f"onnx {onnx.__version__}" not in PAGE:
        pytest.skip("the counts are of another release of onnx")
    single, several = Counter(x for op in CLAIMED for x in ways(op)), Counter(ways("several"))
    for way in {*single, *several}:
        assert re.search(rf"^\| {way}\b.*\| {single[way]} \| {several[way]} \|$", PAGE, re.M)


def test_the_manual_lists_the_ops():
    translated, folded = (
        PAGE.partition("## Ops")[2].partition("\n## ")[0].split("Only on constants")
    )
    listed = [set(re.findall(r"`([A-Z]\w+)`", text)) for text in (translated, folded)]
    assert listed == [{*RULES, *EXPANDED, "If"}, FOLDED - RULES.keys()]


# Graphs that hide their batch. Each way: the batch that it is made for, whether that is symbolic,
# whether it is imported as a batch, and the least share that must be translated.
WAYS = {
    "whole tensors": (3, False, False, 1),
    "a batch of one": (1, False, True, 1),
    "a fixed batch": (3, False, True, 0.25),
    "a symbolic batch": (3, True, True, 0.25),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [50, pytest.param(2000, marks=pytest.mark.exhaustive)])
def test_a_random_graph_is_right_or_refused(way, count, tmp_path):
    size, symbolic, batch, share = WAYS[way]
    translated = 0
    for seed in range(count):
        model, shape = random_model(seed, size, symbolic)
        onnx.save(model, tmp_path / "random.onnx")
        try:
            imported = netc.import_onnx(tmp_path / "random.onnx", batch=batch)
        except Untranslatable:
            continue
        translated += 1
        for n in [1, 4, 9] if symbolic else [size]:
            x = np.random.default_rng(seed).standard_normal((n, *shape), np.float32)
            (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
            y = imported.net.denote(imported.weights, x)
            assert y.shape == expected.shape, seed
            assert np.abs(y - expected).max() <= 1e-5 * max(1, np.abs(expected).max()), seed
    assert translated >= share * count
