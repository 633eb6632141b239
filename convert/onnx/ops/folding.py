"""Ops on constants alone, such as shape arithmetic, which are worked out during the import."""

from dataclasses import replace
from math import prod
from typing import Any, cast

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from ..constants import REALS
from ..terms import Refusal, require
from ..values import Known, Value
from .site import Site, rule

CELLS = 2**28

FOLDED = frozenset({
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Cos", "CumSum", "Div", "Equal", "Exp",
    "EyeLike", "Floor", "Gather", "GatherElements", "GatherND", "Greater", "GreaterOrEqual",
    "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg", "NonZero", "Not", "OneHot",
    "Or", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum",
    "Round", "ScatterND", "Sign", "Sin", "Sqrt", "Sub", "Tile", "Trilu", "Where", "Xor",
})  # fmt: skip
"""Later opsets only extend these, so ONNX's evaluator for the newest serves every version."""


def fold(at: Site) -> Known:
    """The result takes after the first weight among the inputs."""
    given = {f"x{i}": at.known(i) for i, x in enumerate(at.inputs) if x}
    largest = sum(x.array.size for x in given.values())
    require(prod(at.inferred or ()) <= max(CELLS, largest), f"it makes over {CELLS:,} cells")
    names = [f"x{i}" if x else "" for i, x in enumerate(at.inputs)]
    node = helper.make_node(at.op, names, ["y"], **at.attributes)
    try:
        with np.errstate(all="ignore"):
            evaluator = cast(Any, ReferenceEvaluator(node))
            (result,) = evaluator.run(None, {name: x.array for name, x in given.items()})
            array = np.asarray(result, at.dtype)
    except Exception as error:  # the evaluator has no class of its own for bad operands
        raise Refusal(f"ONNX's evaluator fails on its constants: {error}") from error
    weights = [
        x for x in given.values() if x.learned and x.array.size > 1 and x.dtype.name in REALS
    ]
    return replace(weights[0], array=array) if weights else Known(array)


@rule("Constant")
def constant(at: Site) -> Value:
    (value,) = at.attributes.values()
    return Known(np.asarray(value, at.dtype))


@rule("ConstantOfShape")
def constant_of_shape(at: Site) -> Value:
    require(prod(at.shape) <= CELLS, f"it makes over {CELLS:,} cells")
    return Known(np.broadcast_to(np.asarray(at.get("value", 0), at.dtype).reshape(()), at.shape))


@rule("Shape")
def shape(at: Site) -> Value:
    sizes = at.value(0).shape[at.get("start", 0) : at.get("end", None)]
    return Known(np.array(sizes, np.int64))


@rule("Size")
def size(at: Site) -> Value:
    return Known(np.array(prod(at.value(0).shape), np.int64))
