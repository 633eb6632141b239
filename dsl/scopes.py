"""Where evaluation stands: the names that it can see, and its place in the net."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ..graph.errors import TypeMismatch
from ..graph.node import Node
from ..graph.origin import Span
from . import limits
from . import syntax as s
from .diagnostics import Diagnostic, Mistake, listing
from .modules import PRELUDE_FOLDER, PRELUDE_MODULE, Module
from .values import Given, Value, show

Row: TypeAlias = tuple[tuple[s.Pattern, Value], ...]  # the variables of one loop turn


class Place:
    """A path in the net, and the names that are taken directly under it."""

    def __init__(self, path: str = "") -> None:
        if len(path) > limits.PATH:
            message = f"this layer's path is longer than {limits.PATH:,} characters"
            raise Mistake(message, "shorten the labels that lead to it")
        self.path = path
        self._labels: dict[str, Span] = {}
        self._weights: dict[str, Span] = {}
        self._updates: dict[str, Span] = {}
        self._counts: dict[str, int] = {}

    def join(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def labelled(self, label: s.Name) -> Place:
        _claim(self._labels, label, "label", "each layer needs its own; share one with `layer`")
        return Place(self.join(label.text))

    def unlabelled(self, stem: str, span: Span) -> Place:
        """`conv2d`, then `conv2d_1`, and so on."""
        name = stem
        while name in self._labels:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._labels[name] = span
        return Place(self.join(name))

    def weight(self, name: s.Name) -> str:
        _claim(self._weights, name, "weight", "rename one, or label the calls that declare them")
        return self.join(name.text)

    def update(self, name: s.Name) -> None:
        help = "combine them: the name keeps its old value until the block ends"
        _claim(self._updates, name, "next", help)


def _claim(taken: dict[str, Span], name: s.Name, what: str, help: str) -> None:
    if first := taken.get(name.text):
        where = f"line {first.line}" if first.file == name.span.file else str(first)
        raise Mistake(f"the {what} `{name.text}` is already given, at {where}", help, name.span)
    taken[name.text] = name.span


class Frame(NamedTuple):
    """A call or a loop turn that is under way."""

    caller: Frame | None
    span: Span
    """The call, or the loop."""
    path: str
    block: str = ""
    row: Row = ()

    def __str__(self) -> str:
        path = f" ({self.path})" if self.path and self.path != self.block else ""
        if self.block:
            return f"in `{self.block}`{path}, called at {self.span}"
        row = ", ".join(f"{_spell(name)} = {_row(name, value)}" for name, value in self.row)
        return f"in the loop at {self.span}, with {row}"


def _spell(pattern: s.Expression | s.Spread) -> str:
    match pattern:
        case s.List():
            return f"({', '.join(map(_spell, pattern.elements))})"
        case s.Spread():
            return f"..{_spell(pattern.items)}"
        case _:
            assert isinstance(pattern, s.Name)
            return pattern.text


def _row(pattern: s.Pattern, value: Value) -> str:
    return f"({show(value)[1:-1]})" if isinstance(pattern, s.List) else show(value)


class Entry(NamedTuple):
    """The call by which the user's own text entered the prelude."""

    span: Span
    arguments: Mapping[str, Given]


@dataclass(slots=True)
class Scope:
    module: Module
    place: Place | None
    """None in a const, which belongs to no layer."""
    frame: Frame | None = None
    entry: Entry | None = None
    values: dict[str, Value] = field(default_factory=dict[str, Value])
    states: dict[str, Node] = field(default_factory=dict[str, Node])
    """The state declared here, as arguments, for `next` to find."""
    outer: Scope | None = None

    @property
    def in_prelude(self) -> bool:
        return self.module is PRELUDE_MODULE

    @property
    def path(self) -> str:
        return self.place.path if self.place else ""

    def inner(self, place: Place | None = None, frame: Frame | None = None) -> Scope:
        return Scope(
            self.module, place or self.place, frame or self.frame, self.entry, {}, {}, self
        )

    def enter(self, label: s.Name | None, stem: str | None, span: Span) -> Place | None:
        """The place of a call or a loop. Inside the prelude, only a label opens a new one."""
        if self.place is None or (label and label.text == "_"):
            return self.place
        if label:
            return self.place.labelled(label)
        return self.place if stem is None or self.in_prelude else self.place.unlabelled(stem, span)

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def holder(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.values:
            scope = scope.outer
        return scope

    def flattened(self) -> dict[str, Value]:
        scopes = list(self.chain())[::-1]
        return {name: value for scope in scopes for name, value in scope.values.items()}

    def visible(self, span: Span) -> Span:
        """The span itself, or the user's call if it lies in the prelude."""
        return self.entry.span if self.entry and span.file.startswith(PRELUDE_FOLDER) else span

    @contextmanager
    def blaming(self, span: Span) -> Generator[None]:
        """Pin a mistake raised inside to this span, unless it has a narrower one."""
        try:
            yield
        except TypeMismatch as error:
            raise self.diagnose(error, span) from None

    def diagnose(self, error: Exception, span: Span) -> Diagnostic:
        """Pin a mistake to the narrowest place in the user's text, with what led there."""
        help = ""
        if isinstance(error, Mistake):
            help, span = error.help, error.span or span
        if not help and self.entry and self.in_prelude:
            given = [f"{name} = {show(x.value)}" for name, x in self.entry.arguments.items()]
            help = f"here {listing(given)}" if given else ""
        trace: list[str] = []
        frame = self.frame
        while frame:
            if not frame.span.file.startswith(PRELUDE_FOLDER):
                trace.append(str(frame))
            frame = frame.caller
        return Diagnostic(str(error), self.visible(span), help, trace)
