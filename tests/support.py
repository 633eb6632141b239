"""What several test files need."""

from pathlib import Path

import numpy as np

from netc.graph.graph import Graph, Result
from netc.graph.node import topological
from netc.graph.primitives import Argument
from netc.graph.types import REAL, Type
from netc.lower import lower
from netc.runtime.arrays import REAL_DTYPES, checked
from netc.runtime.engine import Executable
from netc.verify.judge import Judge
from netc.verify.probe import draw_examples
from netc.verify.rounding import PRECISIONS

TARGETS = ["portable", "cpu", "gpu"]
FIXTURES = Path(__file__).parent / "nets"


def argument(name, shape, kind=REAL, shared=False):
    return Argument(name, "param" if shared else "input", Type(tuple(shape), kind, not shared))()


def graph_of(*nodes):
    """The graph with these results, and whatever arguments they read."""
    arguments = tuple(node for node in topological(nodes) if isinstance(node.op, Argument))
    results = tuple(Result(f"y{i}", "output", node) for i, node in enumerate(nodes))
    return Graph("test", arguments, results)


def draw(graph, batch=3, seed=0):
    rng = np.random.default_rng(seed)
    shared = {
        x.name: rng.standard_normal(x.type.shape).astype(np.float32)
        for x in graph.signature
        if not x.type.per_example
    }
    return shared | draw_examples(graph.signature, batch, seed, {})


def run(graph, arguments, target="portable", dtype="f32"):
    arrays = checked("arguments", graph.signature, arguments, REAL_DTYPES[dtype])
    batch = next((len(arrays[x.name]) for x in graph.signature if x.type.per_example), 1)
    module = lower(graph, batch=batch, target=target, dtype=dtype)
    return Executable(module.text)(*arrays.values())


def judge(graph, arguments, dtype="f32"):
    return Judge(graph, arguments, PRECISIONS[dtype], np.random.default_rng(0))


def assert_faithful(graph, arguments=None, *, target=None, dtype="f32"):
    """One target, or all of them, against the denotation under the rounding envelope."""
    arguments = draw(graph) if arguments is None else arguments
    judged = judge(graph, arguments, dtype)
    for each in [target] if target else TARGETS:
        rows = judged(run(graph, arguments, each, dtype)).rows
        assert [row for row in rows if row.status not in ("ok", "zero")] == [], each
