"""bf16 and TF32: what they emit, and the tolerances that they are judged by."""

import re

import ml_dtypes
import numpy as np
import pytest
from support import TARGETS, argument, assert_faithful, draw, graph_of, judge, run

import netc
from netc.graph import primitives as p
from netc.graph.window import Window

pytestmark = pytest.mark.device

DOT = graph_of(p.Dot(((0,), (0,)))(argument("x", [1024]), argument("w", [1024, 16], shared=True)))
CONV = graph_of(
    p.Conv(Window((2, 2), (1, 1), (1, 1), ((0, 0), (0, 0))))(
        argument("x", [256, 3, 3]), argument("w", [32, 256, 2, 2], shared=True)
    )
)


def statuses(graph, arguments, results, dtype):
    return {row.status for row in judge(graph, arguments, dtype)(results).rows}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "operand", "precision"),
    [("f32", "f32", "HIGHEST"), ("tf32", "f32", "HIGH"), ("bf16", "bf16", "DEFAULT")],
)
def test_every_product_of_a_step_states_its_precision(target, dtype, operand, precision):
    text = netc.load("cifar8").lower(2, mode="train", target=target, dtype=dtype).text
    products = re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*", text)
    assert len(products) == 32 - (target == "cpu")  # whose first conv is a loop
    for line in products:
        assert re.findall(r"\b(?:HIGHEST|HIGH|DEFAULT)\b", line) == [precision] * 2
        assert re.findall(r"x(\w+?\d\d)>", line)[0].endswith(operand)
    assert "bf16" not in re.search(r"@main\(.*", text)[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("graph", [DOT, CONV], ids=["dot", "conv"])
def test_bf16_accumulates_in_float32(graph, target):
    """A running sum in bf16 would stop at 256."""
    ones = {name: np.ones_like(x) for name, x in draw(graph).items()}
    assert (run(graph, ones, target, "bf16")[0] == 1024).all()


@pytest.mark.parametrize("shared", [(False, False), (True, False), (False, True)])
def test_bf16_takes_a_transposed_operand_and_several_free_axes(shared):
    a, b = argument("a", [8, 5], shared=shared[0]), argument("b", [8, 4, 6], shared=shared[1])
    assert_faithful(graph_of(p.Dot(((0,), (0,)))(a, b)), dtype="bf16")


@pytest.mark.parametrize("dtype", ["tf32", "bf16"])
@pytest.mark.parametrize("graph", [DOT, CONV], ids=["dot", "conv"])
def test_a_product_is_faithful_at_its_own_precision(graph, dtype):
    assert_faithful(graph, dtype=dtype)


def test_each_precision_refuses_the_next_coarser():
    arguments = draw(DOT, batch=16)
    x, w = arguments["x"], arguments["w"]

    def product(narrow):
        return [x.astype(narrow).astype(np.float64) @ w.astype(narrow).astype(np.float64)]

    as_tf32, as_bf16 = product(np.float16), product(ml_dtypes.bfloat16)  # float16 has 10 bits too
    assert statuses(DOT, arguments, as_tf32, "f32") == {"wrong"}
    assert statuses(DOT, arguments, as_tf32, "tf32") == {"ok"}
    assert statuses(DOT, arguments, as_bf16, "bf16") == {"ok"}
    assert statuses(DOT, arguments, product(ml_dtypes.float8_e5m2), "bf16") == {"wrong"}


@pytest.mark.parametrize("dtype", ["tf32", "bf16"])
@pytest.mark.parametrize("mode", ["infer", "grad"])
def test_cifar8_raises_no_alarm_and_its_tolerance_is_not_idle(mode, dtype):
    report = netc.load("cifar8").verify(4, mode=mode, dtype=dtype)
    assert report.wrong == []
    assert report.ok or mode == "grad"  # where flipped ReLUs can outweigh a gradient
    if dtype == "bf16":
        assert max(row.ratio for run in report.runs for row in run.rows) > 0.02
