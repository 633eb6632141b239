"""ONNX's own node tests, put to the importer. `python tests/onnx_nodes.py` prints the counts.

A node test feeds every operand as an input, even a kernel or a shape, so each is tried in several
ways. It passes if one of them is translated, and every way that is translated must be right.
"""

import re
import tempfile
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.runner import Runner

import netc
from netc.convert.onnx.ops import EXPANDED, FOLDED, OLDEST, RULES
from netc.convert.onnx.translate import Untranslatable

CLAIMED = {*RULES, *EXPANDED, *FOLDED, "If"}
# How many operands stay inputs; the others become initializers
WAYS = {"as given": None, "with weights": 1, "folded": 0}
# LogSoftmax's definition before opset 29 can't give the answers that these tests expect of it.
SELF_CONTRADICTING = r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?"


@cache
def cases():
    """By op. A test of several nodes, such as an op's definition, goes under "several"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        collected = collect_testcases()
    found = defaultdict(list)
    for case in collected:
        ops = [node.op_type for node in case.model.graph.node]
        if re.fullmatch(SELF_CONTRADICTING, case.name):
            found[SELF_CONTRADICTING].append(case)
        elif CLAIMED.issuperset(ops):
            found["several" if ops[1:] else ops[0]].append(case)
    return found


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def variant(case, kept):
    """The model with all but its first inputs as initializers, and the inputs that are left."""
    model, given = onnx.ModelProto(), [array(x) for x in case.data_sets[0][0]]
    model.CopyFrom(case.model)
    graph = model.graph
    if graph.node[0].op_type == "Not" and len(graph.node) == 1:  # stamped 1, and never changed
        model.opset_import[0].version = OLDEST
    if kept is None or not all(isinstance(x, np.ndarray | np.generic) for x in given):
        return model, given
    for declared, value in list(zip(graph.input, given, strict=True))[kept:]:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
    del graph.input[kept:]
    if not graph.input:  # a net has at least one
        graph.input.append(helper.make_tensor_value_info("idle", TensorProto.FLOAT, [1]))
        return model, [np.zeros(1, np.float32)]
    return model, given[:kept]


def widened(x):
    x = np.asarray(x)
    return x if x.dtype.kind in "biu" else x.astype(np.float64)


def attempt(case, kept, batch, engine, path):
    """None if the answers are right, or else why it is refused."""
    model, given = variant(case, kept)
    onnx.save(model, path)
    try:
        imported = netc.import_onnx(path, batch=batch)
    except netc.dsl.Diagnostic:
        raise  # the source that was written is at fault
    except Untranslatable as error:
        return error.refused[0].reason
    except netc.NetcError as error:
        return str(error).replace(str(path), "it")
    inputs = [widened(x) if batch else widened(x)[None] for x in given]
    try:
        results = imported.net.compile(imported.weights, engine=engine, dtype="f64")(*inputs)
    except netc.NetcError as error:
        assert any(x.dtype.kind in "iu" for x in inputs), error
        return "an integer input lies outside its index type"
    results = results if isinstance(results, tuple) else [results]
    for result, expected in zip(results, map(array, case.data_sets[0][1]), strict=True):
        result = np.asarray(result if batch else result[0])
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(result, expected, imported.text, strict=False)
        with np.errstate(over="ignore"):
            typed = result.astype(expected.dtype)
        Runner.assert_similar_outputs([expected], [typed], case.rtol, case.atol)
    return None


def assert_compiled_passes(case, way):
    with tempfile.TemporaryDirectory() as folder:
        assert attempt(case, WAYS[way], False, "xla", Path(folder) / "model.onnx") is None


def outcome(case):
    """The first way in which it passes, or "refused" and the reason."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        reasons = {way: attempt(case, kept, False, "reference", path) for way, kept in WAYS.items()}
        for kept in (None, 1):  # its first axis may or may not pass for a batch
            attempt(case, kept, True, "reference", path)
    passed = [way for way, reason in reasons.items() if reason is None]
    return (passed[0], None) if passed else ("refused", reasons["with weights"])


if __name__ == "__main__":
    for ops in (CLAIMED, ["several"]):
        outcomes = [outcome(case) for op in ops for case in cases()[op]]
        print(dict(Counter(way for way, _ in outcomes)), "of", len(outcomes))
        for reason, count in Counter(reason for _, reason in outcomes if reason).most_common():
            print(f"{count:5}  {reason}")
