"""Which steps of an outline are opened to show their parts, and which are folded into one box."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ..dsl.diagnostics import counted
from ..dsl.outline import Step
from ..graph.origin import is_under


@dataclass(frozen=True)
class Folded:
    step: Step
    around: tuple[Step, ...]
    """The open steps that it lies in, from the outermost."""


def fold(
    steps: Sequence[Step], depth: int, opened: Collection[str], around: tuple[Step, ...] = ()
) -> Iterator[Folded]:
    """Open `depth` levels, and the paths in `opened`. Of a loop's turns that are alike, only the
    first is opened: the others are one box."""

    def is_asked_for(step: Step) -> bool:
        return step.path is not None and any(is_under(path, step.path) for path in opened)

    def is_open(step: Step) -> bool:
        wraps = len(step.parts) == 1 and step.parts[0].path is None  # it would show just itself
        divisible = bool(step.parts) and not step.built_in and not wraps
        return divisible and (len(around) + 1 < depth or is_asked_for(step))

    def likeness(step: Step) -> object:
        return _form(step) if _is_turn(step) and not is_asked_for(step) else step

    for _, (*run,) in groupby(steps, likeness):
        if is_open(run[0]):
            first, *run = run
            yield from fold(first.parts, depth, opened, (*around, first))
        if run:
            yield Folded(_merged(run), around)


def caption(step: Step) -> str:
    """What a step does: its block's name, `4 × stage` for a loop, or else what its parts do."""
    if step.block in ("turn", ""):
        return ", ".join(map(caption, step.parts))
    turns = [part for part in step.parts if _is_turn(part)]
    if step.block != "for" or not turns:
        return step.block
    first, *others = {caption(turn) for turn in turns}
    if others or not first:
        return counted(len(turns), "turn")
    return f"{len(turns)} × ({first})" if ", " in first else f"{len(turns)} × {first}"


def _is_turn(step: Step) -> bool:
    return (step.path or "").rpartition(".")[2].isdigit()


def _form(step: Step) -> object:
    return step.block, [x.type for x in step.outputs], [_form(part) for part in step.parts]


def _merged(run: Sequence[Step]) -> Step:
    if len(run) == 1:
        return run[0]
    path, outputs = f"{run[0].path} … {run[-1].path}", tuple(x for s in run for x in s.outputs)
    return replace(run[0], path=path, block="for", outputs=outputs, parts=tuple(run))
