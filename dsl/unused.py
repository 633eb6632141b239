"""Warnings of what a net declares and never uses, which is most often a forgotten connection."""

from collections.abc import Iterator, Sequence

from ..graph.graph import declaration
from ..graph.node import Node, topological
from ..graph.origin import Span
from .assembly import Elaboration
from .diagnostics import Diagnostic, listing
from .outline import layers_in

_NAMED = 4  # in one warning


def unused(modes: Sequence[Elaboration]) -> list[Diagnostic]:
    """One warning for each place in the source, however many loop turns and calls pass it."""
    live = {node for mode in modes for node in topological(_results(mode))}
    found = [*_arguments(modes, live), *_labels(modes, live)]
    return sorted(found, key=lambda x: (x.span.file, x.span.line, x.span.column))


def _results(mode: Elaboration) -> list[Node]:
    program = mode.program
    results = [*program.outputs.values(), program.loss, *program.updates.values()]
    return [result for result in results if result]


def _arguments(modes: Sequence[Elaboration], live: set[Node]) -> Iterator[Diagnostic]:
    arguments = [
        x for mode in modes for x in mode.ledger.taking("input", "target", "param", "state")
    ]
    used = {declaration(x).name for x in arguments if x in live}
    idle: dict[Span, dict[str, None]] = {}
    for x in arguments:
        if x.origin.span and declaration(x).name not in used:
            idle.setdefault(x.origin.span, {})[f"`{declaration(x).name}`"] = None
    for span, (*names,) in idle.items():
        verb = "are" if names[1:] else "is"
        if len(names) > _NAMED:
            names[_NAMED - 1 :] = [f"{len(names) - _NAMED + 1:,} more"]
        help = "no output or loss depends on this: connect it, or remove it"
        yield Diagnostic(f"{listing(names)} {verb} never used", span, help)


def _labels(modes: Sequence[Elaboration], live: set[Node]) -> Iterator[Diagnostic]:
    """A label with weights under it is left to their warning."""
    used: set[str] = set()
    for mode in modes:
        layers = layers_in(mode.ledger.steps)
        used |= mode.ledger.paths | {x.path for x in layers if not live.isdisjoint(x.outputs)}
    labels = [pair for mode in modes for pair in mode.ledger.labels]
    serving = {label for label, path in labels if path in used}
    for label in dict.fromkeys(label for label, _ in labels if label not in serving):
        help = "it names no weight, and no tensor that an output or the loss depends on"
        yield Diagnostic(f"the label `{label.text}` is never used", label.span, help)
