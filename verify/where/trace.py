"""Run a module a few ops at a time on its device, and keep every value that it computes.

Calls, loops and branches are followed here, so what is left is a straight line of steps.
"""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod

import numpy as np

from ...graph.errors import NetcError
from ...runtime.backend import Backend
from ...semantics.arrays import Array
from .. import ir

_FREE = ("stablehlo.constant", "stablehlo.iota", "stablehlo.broadcast_in_dim")
"""Cheaper to repeat wherever they are read than to keep."""
_CELLS_AT_ONCE = 1 << 25
_BYTES_IN_MEMORY = 1 << 30
"""Further values go to temporary files."""
_MOST_STEPS = 200_000


@dataclass(eq=False)
class Value:
    """What one of the module's names holds, on one turn of the loops around it."""

    name: ir.Name
    position: int
    formula: int | None
    """Equal for one computation on different tiles of the batch. None if no example affects it."""
    step: Step | None = None
    array: Array | None = None


@dataclass(eq=False)
class Step:
    op: ir.Op
    reads: dict[ir.Name, Value]
    is_product: bool
    results: list[Value] = field(default_factory=list[Value])


@dataclass(frozen=True, eq=False)
class Held:
    """An array that the module holds: in one value, or in one for each tile of the batch."""

    array: Array
    parts: tuple[Value, ...]

    @property
    def position(self) -> int:
        return self.parts[-1].position


class Trace:
    """`varying` says which of the arguments hold examples."""

    def __init__(
        self, module: ir.Module, arrays: Sequence[Array], varying: Sequence[bool], backend: Backend
    ) -> None:
        self._module, self._load = module, lru_cache(64)(backend.load)
        self._waiting: list[Value] = []
        self._cells = self._bytes = self._steps = 0
        main = ir.functions(module)["main"]
        self.values = [
            Value(name, number, number if varying[number] else None, array=arrays[number])
            for number, name in enumerate(main.arguments)
        ]
        returned = self._follow(main.regions[0], list(self.values))
        self.results = [Held(self._known(x), (x,)) for x in returned]
        self.held = self._gathered()
        """All that depends on an example, in the order in which it was computed."""

    def excerpt(
        self, outputs: Sequence[Value], is_input: Callable[[Value], bool]
    ) -> tuple[str, list[Array]]:
        """A module of the ops that lead to these values, and its arguments as they were traced."""
        inputs: dict[Value, Array] = {}
        steps: set[Step] = set()
        pending = list(outputs)
        while pending:
            x = pending.pop()
            if x.array is not None and (x.step is None or is_input(x)):
                inputs[x] = x.array
            elif x.step and x.step not in steps:
                steps.add(x.step)
                pending += x.step.reads.values()
        taken = sorted(inputs, key=lambda x: x.position)

        def body(*arguments: ir.Name) -> list[ir.Name]:
            new = dict(zip(taken, arguments, strict=True))
            for step in sorted(steps, key=lambda step: step.results[0].position):
                names = ir.copy(step.op, {name: new[x] for name, x in step.reads.items()})
                new.update(zip(step.results, names, strict=True))
            return [new[x] for x in outputs]

        text = ir.assembled(self._module, [x.name.type for x in taken], body)
        return text, [inputs[x] for x in taken]

    def run(self, text: str, arrays: Sequence[Array]) -> list[Array]:
        return self._load(text)(*arrays)

    def _follow(
        self, region: ir.Op, given: Sequence[Value], around: dict[ir.Name, Value] | None = None
    ) -> list[Value]:
        """Step through a region, and give what it returns."""
        block = region.blocks[0]
        scope = (around or {}) | dict(zip(block.arguments, given, strict=True))
        repeats = Counter[object]()
        *ops, last = block.operations
        for op in ops:
            operands = [scope[x] for x in op.operands]
            match ir.kind(op):
                case call if call in ir.CALLS:
                    results = self._follow(ir.callee(self._module, op).regions[0], operands)
                case "stablehlo.while":
                    condition, body = op.regions
                    results = operands
                    while self._known(*self._follow(condition, results, scope)):
                        self._count_step()
                        results = self._follow(body, results, scope)
                case "stablehlo.if":
                    results = self._follow(
                        op.regions[0 if self._known(*operands) else 1], [], scope
                    )
                case "stablehlo.case":
                    branches, index = list(op.regions), int(self._known(*operands))
                    branch = branches[index if 0 <= index < len(branches) else -1]
                    results = self._follow(branch, [], scope)
                case _:
                    results = self._add(op, {x: scope[x] for x in ir.reads(op)}, repeats)
            scope.update(zip(op.results, results, strict=True))
        return [scope[x] for x in last.operands]

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise NetcError(f"it takes more than {_MOST_STEPS:,} steps")

    def _add(self, op: ir.Op, reads: dict[ir.Name, Value], repeats: Counter[object]) -> list[Value]:
        self._count_step()
        step = Step(op, reads, ir.kind(op) in ir.PRODUCTS)
        # With a cut before each product, layers that are alike share one compilation.
        if step.is_product or self._cells > _CELLS_AT_ONCE:
            self._compute(self._waiting)
        sources = tuple(x.formula for x in reads.values() if x.formula is not None)
        repeats[ir.kind(op), sources] += 1
        for number, name in enumerate(op.results):
            formula = hash((ir.kind(op), sources, repeats[ir.kind(op), sources], number))
            step.results.append(Value(name, len(self.values), formula if sources else None, step))
            self.values.append(step.results[-1])
        if ir.kind(op) not in _FREE:
            # What no array can hold, such as a tuple, is computed again wherever it is read.
            kept = [x for x in step.results if ir.is_array(x.name.type)]
            self._waiting += kept
            self._cells += sum(prod(x.name.type.shape) for x in kept)
        return step.results

    def _known(self, value: Value) -> Array:
        if value.array is None:
            self._compute(list(dict.fromkeys([*self._waiting, value])))
        assert value.array is not None
        return value.array

    def _compute(self, values: Sequence[Value]) -> None:
        if values:
            for x, array in zip(values, self.run(*self.excerpt(values, bool)), strict=True):
                x.array = self._stored([array])
        self._waiting, self._cells = [], 0

    def _stored(self, parts: Sequence[Array]) -> Array:
        """The parts, end to end."""
        first, size = parts[0], sum(x.nbytes for x in parts)
        shape = first.shape if len(parts) == 1 else (sum(map(len, parts)), *first.shape[1:])
        self._bytes += size
        if self._bytes <= _BYTES_IN_MEMORY or size < 1 << 20:
            return first if len(parts) == 1 else np.concatenate(parts)
        if shutil.disk_usage(tempfile.gettempdir()).free < size + _BYTES_IN_MEMORY:
            raise NetcError(f"its values don't fit in {tempfile.gettempdir()}; try a smaller batch")
        with tempfile.TemporaryFile() as file:
            return np.concatenate(parts, out=np.asarray(np.memmap(file, first.dtype, shape=shape)))

    def _gathered(self) -> list[Held]:
        single = [
            Held(x.array, (x,)) for x in self.values if _is_candidate(x) and x.array is not None
        ]
        tiles: dict[object, list[Held]] = {}
        for x in single:
            tiles.setdefault((x.parts[0].formula, x.array.shape[1:], x.array.dtype), []).append(x)
        joined = [
            self._joined(group) for group in tiles.values() if group[1:] and group[0].array.ndim
        ]
        return sorted(single + joined, key=lambda x: x.position)

    def _joined(self, tiles: Iterable[Held]) -> Held:
        arrays, parts = zip(*((x.array, x.parts[0]) for x in tiles), strict=True)
        return Held(self._stored(arrays), parts)


def _is_candidate(value: Value) -> bool:
    is_real = value.array is not None and value.array.dtype.kind not in "biu"
    return is_real and value.formula is not None
