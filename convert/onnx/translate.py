"""From a model to the terms of one example, or to the list of all that is refused."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from onnx import ModelProto, NodeProto

from ...graph.errors import NetcError
from . import terms as t
from .constants import REALS, as_tensor, check_type
from .interpreter import Interpreter, Refused, initializers
from .ops.lookups import Bound
from .patterns import recognised
from .reading import Input, signature
from .terms import Refusal, Term, require
from .values import Place, Tensor, Value, one_example

_TRIED = (2, 7)  # a symbolic batch must give the same terms at both of these sizes


class Untranslatable(NetcError):
    """A model with nodes that have no exact translation. `refused` lists them all."""

    def __init__(self, refused: Sequence[Refused], unchecked: int) -> None:
        self.refused = tuple(refused)
        grouped = defaultdict[tuple[str, str], list[str]](list)
        for x in refused:
            grouped[x.op, x.reason].append(x.node)
        lines = [f"  {op}: {why}\n    {', '.join(nodes)}" for (op, why), nodes in grouped.items()]
        if unchecked:
            lines.append(f"Of {unchecked:,} more that depend on these, only the op was checked.")
        if any("batch" in x.reason for x in refused):
            lines.append(
                "If the first axis is no batch, --no-batch takes whole tensors as one example."
            )
        super().__init__("\n".join(["these nodes have no exact translation:", *lines]))


@dataclass(frozen=True)
class Translation:
    inputs: Sequence[Term]
    outputs: Sequence[tuple[str, Term]]
    origins: Mapping[Term, NodeProto | None]
    """The terms that the outputs need, in the model's order, each with the node that made it."""


def translate(model: ModelProto, batched: bool, sizes: Mapping[str, int]) -> Translation:
    inputs, count = signature(model, batched, sizes)
    weights, bounds = initializers(model.graph), dict[str, int]()

    def at_batch(count: int) -> Translation:
        while True:
            try:
                given = {x.name: _input(x, count if batched else None, bounds) for x in inputs}
                return _run(model, given, weights, count if batched else None)
            except Bound as bound:
                bounds[bound.input] = bound.size

    if isinstance(count, int):
        return at_batch(count)
    try:
        first, second = map(at_batch, _TRIED)
        _check_same(first, second)
    except Untranslatable as error:
        with suppress(Untranslatable):
            at_batch(1)
            advice = f"--size {count}=1 imports what the model does to a batch of one."
            error.args = (f"{error}\n{advice}",)
        raise
    return first


def _input(x: Input, count: int | None, bounds: Mapping[str, int]) -> Tensor:
    try:
        check_type(x.dtype)
        if x.dtype.name in REALS:
            term = Term("input", (), x.shape, name=x.name)
        elif x.dtype.kind == "b":
            term = Term("input", (), x.shape, "bool", (0, 1), name=x.name)
        else:
            is_mask = "mask" in x.name.lower() and x.name not in bounds
            widest = 2 if is_mask else min(t.WHOLE, np.iinfo(x.dtype).max + 1)
            bound, settings = bounds.get(x.name, widest), {"is_mask": is_mask}
            term = Term("input", (), x.shape, "index", (0, bound - 1), settings, name=x.name)
    except Refusal as refusal:
        raise NetcError(f"the input {x.name} has no translation: {refusal}") from None
    if count is None:
        return Tensor(term, x.shape, None, x.dtype)
    return Tensor(term, (count, *x.shape), Place(0, count), x.dtype)


def _run(
    model: ModelProto,
    inputs: Mapping[str, Tensor],
    weights: Mapping[str, Value | None],
    count: int | None,
) -> Translation:
    interpreter = Interpreter(model)
    for x in inputs.values():
        interpreter.record(x.term, None)
    results = interpreter.run(model.graph, {**weights, **inputs})
    outputs: list[tuple[str, Term]] = []
    for declared, x in zip(model.graph.output, results, strict=True):
        try:
            if x:
                outputs.append((declared.name, _output(x, count)))
                interpreter.record(outputs[-1][1], None)
        except Refusal as refusal:
            interpreter.refused[Refused(declared.name, "output", str(refusal))] = None
    if interpreter.refused:
        raise Untranslatable(list(interpreter.refused), interpreter.unchecked)
    if len(outputs) < len(results):
        raise NetcError("an output of the model has no name, or nothing gives it")
    live = {term for _, term in outputs}
    for term in reversed(interpreter.origins):
        if term in live:
            live.update(term.operands)
    origins = {x: node for x, node in interpreter.origins.items() if x in live and x.op != "input"}
    return Translation([x.term for x in inputs.values()], outputs, origins)


def _output(x: Value, count: int | None) -> Term:
    batch = None if count is None else Place(0, count)
    if batch:
        elsewhere = isinstance(x, Tensor) and batch.count > 1 and x.batch != batch
        require(x.shape[:1] == (count,) and not elsewhere, "its first axis is not the batch")
    return recognised(as_tensor(one_example(x, range(len(x.shape)), x.shape, batch)).term)


def _check_same(first: Translation, second: Translation) -> None:
    """Blames each node whose own terms differ, until the two runs fall out of step."""
    twins = dict(zip(first.inputs, second.inputs, strict=True))
    refused: dict[Refused, None] = {}
    for ours, theirs in zip_longest(first.origins, second.origins):
        twins[ours] = theirs
        in_step = ours and theirs and ours.op == theirs.op
        if in_step and _alike(ours, theirs, twins):
            continue
        node = (first.origins[ours] if ours else second.origins[theirs]) or NodeProto()
        reason = "what it gives one example depends on the size of the batch"
        refused[Refused(node.name or ", ".join(node.output), node.op_type or "output", reason)] = (
            None
        )
        if not in_step:
            break
    if refused:
        raise Untranslatable(list(refused), 0)


def _alike(a: Term, b: Term, twins: Mapping[Term, Term]) -> bool:
    return (
        (a.shape, a.settings, a.weights.keys()) == (b.shape, b.settings, b.weights.keys())
        and tuple(twins[x] for x in a.operands) == b.operands
        and all(
            x is b.weights[name] or np.array_equal(x, b.weights[name], equal_nan=True)
            for name, x in a.weights.items()
        )
    )
