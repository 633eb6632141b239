"""The text that `lower` gives: its signature, names, locations and ops."""

import re
import subprocess
import sys

import numpy as np
import pytest
from jax.extend.mlir import serialize_portable_artifact
from support import TARGETS, argument, graph_of

import netc
from netc.graph import build as b
from netc.graph.errors import NetcError
from netc.graph.graph import Graph, Result
from netc.graph.origin import Origin, Span, at
from netc.graph.types import BOOL, Index
from netc.lower import lower
from netc.runtime.engine import Executable


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "real"), [("f32", "float32"), ("f64", "float64")])
def test_main_has_the_graphs_signature_unused_arguments_too(target, dtype, real):
    x, label = argument("x", [3]), argument("label", [], Index(3))
    unused = argument("unused.mask", [2], BOOL, shared=True)
    results = Result("twice", "output", x + x), Result("same", "output", label)
    module = lower(Graph("net", (unused, x, label), results), batch=5, target=target, dtype=dtype)
    executable = Executable(module.text)
    assert [f"{slot.name}: {slot}" for slot in executable.arguments + executable.results] == [
        "unused.mask: bool[2]",
        f"x: {real}[5, 3]",
        "label: int32[5]",
        f"twice: {real}[5, 3]",
        "same: int32[5]",
    ]
    assert "%unused.mask: tensor<2xi1>" in module.text


def test_locations_give_the_layer_and_the_line_but_not_the_folder():
    with at(Origin("blocks.0", Span("/home/someone/nets/mine.net", 7, 3, 7, 9))):
        y = b.unary("exp", argument("x", [3]))
    text = lower(graph_of(y), batch=1).text
    assert '"mine.net":7:3' in text
    assert "%blocks.0 = stablehlo.exponential" in text
    assert "someone" not in text


def test_names_stay_text():
    name = 'a"} loc(unknown)\n%é'
    x = argument(name, [1])
    module = lower(Graph(name, (x,), (Result(name, "output", -x),)), batch=1)
    executable = Executable(module.text)
    assert executable.arguments[0].name == executable.results[0].name == name
    assert executable(np.ones((1, 1), np.float32))[0] == -1


def test_portable_mobilenetv2_is_plain():
    text = netc.load("mobilenetv2").lower(batch=2).text
    assert re.findall(r"stablehlo\.reduce\b.*dimensions = (\[.*?\])", text) == ["[2, 3]"]
    assert text.count("stablehlo.convolution") == 52
    assert text.count("func.func") == 1


@pytest.mark.parametrize("target", TARGETS)
def test_a_step_is_standard_stablehlo_at_full_precision(target):
    text = netc.load("cifar8").lower(batch=19, mode="train", target=target).text
    products = re.findall(r".*stablehlo\.(?:convolution|dot_general).*", text)
    assert products
    assert all(line.count("HIGHEST") == 2 for line in products)
    assert "custom_call" not in text
    assert "select_and_scatter" not in text
    assert serialize_portable_artifact(text, "1.0.0")


def test_erf_serialises():
    text = lower(graph_of(b.unary("erf", argument("x", [3]))), batch=1).text
    assert serialize_portable_artifact(text, "1.0.0")


@pytest.mark.parametrize("target", TARGETS)
def test_a_graph_deeper_than_pythons_stack_lowers(target):
    y = argument("x", [2])
    for _ in range(1500):
        y = b.unary("tanh", y)
    assert lower(graph_of(y), batch=1, target=target).text.count("stablehlo.tanh") == 1500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "at least one example"),
        ({"batch": 1, "target": "tpu"}, "target can't be 'tpu': choose portable, cpu, gpu"),
        ({"batch": 1, "dtype": "f8"}, "dtype can't be 'f8'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(NetcError, match=message):
        lower(graph_of(argument("x", [2])), **options)


def test_lowering_needs_jaxlib_but_not_jax():
    script = "import sys, netc; netc.load('cifar8').lower(); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
