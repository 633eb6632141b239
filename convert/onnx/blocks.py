"""The model's modules as blocks. Modules that differ only in their settings share one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile

from onnx import NodeProto

from . import names
from .names import Path
from .terms import Setting, Term
from .translate import Translation

_TENSORS = 4  # the most that a block takes


@dataclass(frozen=True, eq=False)
class Step:
    """How a term is computed: by its own op, or by a call of a block."""

    term: Term
    operands: tuple[Term, ...]
    path: Path
    """Of its module, from the body that it is in."""
    call: Body | None = None

    @property
    def settings(self) -> Mapping[str, Setting]:
        return self.call.arguments() if self.call else self.term.settings


@dataclass(frozen=True, eq=False)
class Body:
    """One module of the model, or the whole of it."""

    block: Block
    inputs: Sequence[Term]
    steps: Sequence[Step]
    results: Sequence[Term]

    def arguments(self) -> dict[str, Setting]:
        column = self.block.bodies.index(self)
        return {x.name: x.values[column] for x in self.block.parameters.values()}


@dataclass(frozen=True)
class Parameter:
    name: str
    values: tuple[Setting, ...]
    """One for each body of its block."""


@dataclass(eq=False)
class Block:
    name: str
    """The model's word for it, which is no identifier yet."""
    bodies: list[Body] = field(default_factory=list[Body])
    parameters: dict[tuple[int, str], Parameter] = field(
        default_factory=dict[tuple[int, str], Parameter]
    )
    """The settings that differ between its bodies, by their step's number and their name."""


def blocks_of(translation: Translation, reserved: Iterable[str]) -> list[Block]:
    """Each after those that it calls. The last is the net."""
    results = [term for _, term in translation.outputs]
    grouping = _Grouping(translation, results)
    net = Block("")
    net.bodies.append(Body(net, translation.inputs, grouping.of(_steps(translation), ()), results))
    for block in grouping.blocks.values():
        block.parameters.update(_parameters(block, names.Namespace(reserved)))
    return [*grouping.blocks.values(), net]


def _steps(translation: Translation) -> list[Step]:
    """Numbers are no steps. A node that names no module lies in the one around its neighbours."""
    found = {x: node and _module(x, node) for x, node in translation.origins.items()}
    terms = [x for x in found if x.number is None]
    before, after = (_latest(map(found.get, terms[::way]))[::way] for way in (1, -1))
    return [
        Step(x, x.operands, _common(a, b)) for x, a, b in zip(terms, before, after, strict=True)
    ]


def _module(term: Term, node: NodeProto) -> Path | None:
    """Of a conv and a batch norm that the exporter fused, the one that the weight is named for."""
    path, owner = names.module(node), names.owner(term.name)
    return (
        owner if path and owner and "weight" in term.weights and owner[:-1] == path[:-1] else path
    )


def _latest(paths: Iterable[Path | None]) -> list[Path]:
    latest: list[Path] = [()]
    for path in paths:
        latest.append(latest[-1] if path is None else path)
    return latest[1:]


def _common(a: Path, b: Path) -> Path:
    return tuple(x for x, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


class _Grouping:
    def __init__(self, translation: Translation, results: Sequence[Term]) -> None:
        self.blocks: dict[Hashable, Block] = {}
        self.size = sum(x.number is None for x in translation.origins)
        self.uses = Counter([*results, *(x for term in translation.origins for x in term.operands)])
        self.classes = {
            path: name
            for node in translation.origins.values()
            for path, name in (names.classes(node) if node else {}).items()
        }

    def of(self, steps: Sequence[Step], module: Path) -> list[Step]:
        """A run of steps inside one submodule becomes a call, if it is worth a block."""
        grouped: list[Step] = []
        for head, run in groupby(steps, lambda step: step.path[:1]):
            own = list(run)
            shared, own = self._hoisted(own) if head else ((), own)
            grouped += [replace(step, path=()) for step in shared]
            flat = [replace(step, path=step.path[1:]) for step in own]
            inner = self.of(flat, module + head) if head else flat
            if head and len(flat) < self.size and (call := self._call(inner, flat, module + head)):
                inner = [call]
            grouped += [replace(step, path=head + step.path) for step in inner]
        return grouped

    def _hoisted(self, steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
        """An exporter leaves what modules have in common, such as a mask, in the first of them."""
        inside = Counter(x for step in steps for x in step.operands)
        tied = {steps[-1].term}
        for step in steps:
            if step.term.weights or not tied.isdisjoint(step.operands):
                tied.add(step.term)
        shared = {x.term for x in steps if inside[x.term] < self.uses[x.term]} - tied
        for step in reversed(steps):
            if step.term in shared:
                shared.update(step.operands)
        return [x for x in steps if x.term in shared], [x for x in steps if x.term not in shared]

    def _call(self, steps: Sequence[Step], flat: Sequence[Step], module: Path) -> Step | None:
        inside = Counter(x for step in flat for x in step.operands)
        results = [step.term for step in flat if inside[step.term] < self.uses[step.term]]
        own = {step.term for step in flat}
        inputs = [x for x in inside if x not in own and x.number is None]
        is_list = {bool(x.call) and x.path[-1].isdigit() for x in steps if x.path} == {True}
        if is_list or len(steps) < 2 or len(results) > 1 or not 0 < len(inputs) <= _TENSORS:
            return None
        name = self.classes.get(module) or ("unit" if module[-1].isdigit() else module[-1])
        block = self.blocks.setdefault(_outline(inputs, steps), Block(name))
        block.bodies.append(body := Body(block, inputs, steps, results))
        return Step(results[0], tuple(inputs), (), body)


def _outline(inputs: Sequence[Term], steps: Sequence[Step]) -> Hashable:
    """All that two bodies of one block have in common."""
    numbers = {x: i for i, x in enumerate([*inputs, *(step.term for step in steps)])}

    def outlined(step: Step) -> Iterator[Hashable]:
        term = step.term
        yield step.path, tuple(numbers.get(x, repr(x.number)) for x in step.operands)
        yield step.call.block if step.call else (term.op, *term.settings)
        yield None if step.call else (term.settings.get("entries"), bool(term.weights))

    return tuple((x.kind, x.rank) for x in inputs), *(tuple(outlined(step)) for step in steps)


def _parameters(block: Block, taken: names.Namespace) -> dict[tuple[int, str], Parameter]:
    """Settings that always agree share a parameter."""
    found: dict[tuple[int, str], Parameter] = {}
    shared: dict[str, Parameter] = {}
    for i, steps in enumerate(zip(*(body.steps for body in block.bodies), strict=True)):
        settings = [step.settings for step in steps]
        for name in settings[0]:
            values = tuple(each[name] for each in settings)
            if len(set(map(repr, values))) > 1:  # to Python, 1 equals True
                if repr(values) not in shared:
                    shared[repr(values)] = Parameter(taken.claim(name), values)
                found[i, name] = shared[repr(values)]
    return found
