"""Running a model's nodes on terms. A refused node is noted, and the run goes on without it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeAlias

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from ...dsl.limits import ELEMENTS
from ...graph.errors import NetcError, TypeMismatch
from . import checking, names, reading
from .checking import Inferred
from .constants import check_type
from .ops import EXPANDED, FOLDED, NEWEST, OLDEST, RULES, fold
from .patterns import recognised
from .terms import WHOLE, Refusal, Term, require
from .values import Known, Tensor, Value, example_shape

NODES = 200_000
_DEPTH = 16  # of functions and branches inside one another
_UNKNOWN = "netc has no translation of this op"

Values: TypeAlias = ChainMap[str, Value | None]
"""By name. None stands for a value that a refusal has left unknown."""


@dataclass(frozen=True)
class Refused:
    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class _Frame:
    values: Values
    opsets: reading.Opsets
    outer: NodeProto | None = None
    """The model's own node, inside its function or its branch."""
    depth: int = 0


class Interpreter:
    def __init__(self, model: ModelProto) -> None:
        self.functions = {(x.domain, x.name, x.overload): x for x in model.functions}
        self.opsets = reading.opsets(model.opset_import)
        self.refused: dict[Refused, None] = {}
        self.unchecked = 0
        """Nodes of which only the op could be checked."""
        self.origins: dict[Term, NodeProto | None] = {}
        """Every term, after its operands, with the node that made it."""
        self._count = 0

    def refuse(self, node: NodeProto, reason: str) -> None:
        op = ".".join(filter(None, (reading.domain(node.domain), node.op_type)))
        self.refused[Refused(node.name or ", ".join(node.output), op, reason)] = None

    def record(self, term: Term, node: NodeProto | None) -> None:
        if term not in self.origins:
            for operand in term.operands:
                self.record(operand, node)
            self.origins[term] = node

    def run(self, graph: GraphProto, values: dict[str, Value | None]) -> list[Value | None]:
        outputs = [x.name for x in graph.output]
        return self._nodes(graph.node, outputs, _Frame(ChainMap({}, values), self.opsets))

    def _nodes(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], frame: _Frame
    ) -> list[Value | None]:
        require(frame.depth <= _DEPTH, f"functions and branches nest over {_DEPTH} deep")
        nodes, read = reading.needed(nodes, filter(None, outputs))
        self._count += len(nodes)
        if self._count > NODES:
            raise NetcError(f"the model has over {NODES:,} nodes, with its functions expanded")
        for node in nodes:
            results = self._noting(node, read, frame)
            frame.values.update(
                dict.fromkeys(node.output) | dict(zip(node.output, results, strict=False))
            )
        return _found(outputs, frame.values)

    def _noting(self, node: NodeProto, read: set[str], frame: _Frame) -> Sequence[Value | None]:
        inputs: list[Value | None] = []
        types: dict[str, Inferred] = {}
        try:
            inputs = _found(node.input, frame.values)
            results = self._node(node, inputs, read, types, frame)
        except (Refusal, TypeMismatch) as refusal:
            inside = f"in its {node.op_type}: " if frame.outer else ""
            self.refuse(frame.outer or node, f"{inside}{refusal}")
            return [_stand_in(types.get(name), inputs) for name in node.output]
        for x in results:
            if isinstance(x, Tensor):
                self.record(x.term, frame.outer or node)
        return results

    def _node(
        self,
        node: NodeProto,
        inputs: list[Value | None],
        read: set[str],
        types: dict[str, Inferred],
        frame: _Frame,
    ) -> Sequence[Value | None]:
        """Fills in `types`, even for a node that it then refuses."""
        inner = replace(frame, outer=frame.outer or node, depth=frame.depth + 1)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, read, inner)
        schema, op = checking.schema_of(node, frame.opsets), node.op_type
        if not schema:
            raise Refusal(_UNKNOWN)
        translated = op in RULES or op in EXPANDED or op == "If"
        if any(name and not x for name, x in zip(node.input, inputs, strict=True)):
            require(translated or op in FOLDED, _UNKNOWN)
            self.unchecked += 1
            return []
        if op == "If":
            return self._branch(node, inputs, inner)
        require(op not in ("Loop", "Scan", "SequenceMap"), _UNKNOWN)
        types |= checking.infer(node, schema, inputs)
        constant = not any(isinstance(x, Tensor) for x in inputs)
        require(translated or op not in FOLDED or constant, "it is translated only on constants")
        require(translated or op in FOLDED, _UNKNOWN)
        if op in EXPANDED:
            return self._call(checking.definition(node, schema, inputs), node, inputs, read, inner)
        require(node.output[0] in types, "the type of its result is unknown")
        at = checking.site(node, schema, inputs, types[node.output[0]])
        if at.inferred and 0 in at.inferred and at.outputs == 1:
            require(prod(filter(None, at.inferred)) <= ELEMENTS, "its result is too large")
            return [Known(np.empty(at.inferred, at.dtype))]
        given = fold(at) if constant and op in FOLDED else RULES[op](at)
        results = given if isinstance(given, list) else [given]
        for name, formal in list(zip(node.output, schema.outputs, strict=False))[len(results) :]:
            require(name not in read, f"its output `{formal.name}` has no translation")
        if not at.get("ceil_mode", 0) or at["auto_pad"] != "NOTSET":  # opset 22 mended that case
            agreed = at.inferred in (None, results[0].shape)
            require(agreed, "ONNX's inference and its specification give it different shapes")
        return [
            _finished(x, name, types.get(name), op) if name in read else None
            for name, x in zip(node.output, results, strict=False)
        ]

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: list[Value | None],
        read: Collection[str],
        frame: _Frame,
    ) -> list[Value | None]:
        opsets = {**frame.opsets, **reading.opsets(function.opset_import)}
        require(OLDEST <= opsets.get("", NEWEST) <= NEWEST, "its function has another opset")
        given = {a: x for a, b, x in zip(function.input, node.input, inputs, strict=False) if b}
        nodes = checking.instantiated(function, node)
        for each in nodes:
            omitted = [name in function.input and name not in given for name in each.input]
            each.input[:] = [
                "" if no else name for name, no in zip(each.input, omitted, strict=True)
            ]
        outputs = [
            a if b in read else "" for a, b in zip(function.output, node.output, strict=False)
        ]
        return self._nodes(nodes, outputs, replace(frame, values=ChainMap(given), opsets=opsets))

    def _branch(
        self, node: NodeProto, inputs: list[Value | None], frame: _Frame
    ) -> list[Value | None]:
        test = inputs[0] if inputs else None
        if not isinstance(test, Known) or test.array.size != 1:
            raise Refusal("its condition must be a constant")
        name = "then_branch" if test.array.item() else "else_branch"
        graph = next((x.g for x in node.attribute if x.name == name), GraphProto())
        require(len(graph.output) == len(node.output), f"its `{name}` doesn't give its outputs")
        values = frame.values.new_child(initializers(graph))
        return self._nodes(
            graph.node, [x.name for x in graph.output], replace(frame, values=values)
        )


def initializers(graph: GraphProto) -> dict[str, Value | None]:
    require(not graph.sparse_initializer, "the model has sparse initializers")
    return {
        x.name: Known(reading.array(x), names.telling(x.name), learned=True)
        for x in graph.initializer
    }


def _found(wanted: Iterable[str], values: Values) -> list[Value | None]:
    for name in wanted:
        require(not name or name in values, f"{name} is read before anything gives it")
    return [values[name] if name else None for name in wanted]


def _finished(x: Value, name: str, inferred: Inferred | None, op: str) -> Value:
    if isinstance(x, Known):
        # An exporter keeps one of several equal weights, and an Identity for each of the others.
        return replace(x, name=names.telling(name) or x.name) if op == "Identity" else x
    dtype = inferred.dtype if inferred else x.dtype
    check_type(dtype)
    if dtype.kind in "iu":
        limits, bounds = np.iinfo(dtype), x.term.bounds
        if not bounds:
            raise Refusal(f"it computes integers that may be rounded, or lie beyond ±{WHOLE:,}")
        require(limits.min <= bounds[0] and bounds[1] <= limits.max, f"it may overflow {dtype}")
    return replace(x, term=recognised(x.term), dtype=dtype)


def _stand_in(inferred: Inferred | None, inputs: Sequence[Value | None]) -> Value | None:
    """For a refused node's output, so that the nodes after it can still be checked."""
    x = next((x for x in inputs if isinstance(x, Tensor)), None)
    if not x or not inferred or not inferred.shape or 0 in inferred.shape:
        return None
    shape, axis = inferred.shape, x.batch.axis if x.batch else 0
    if inferred.dtype.kind not in "fb" or shape[axis : axis + 1] != x.shape[axis : axis + 1]:
        return None
    kind, bounds = ("bool", (0, 1)) if inferred.dtype.kind == "b" else ("real", None)
    term = Term("input", (), example_shape(shape, x.batch), kind, bounds)
    return Tensor(term, shape, x.batch, inferred.dtype)
