"""Unrolling `for`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import calls
from . import syntax as s
from .matching import unpack
from .scopes import Frame, Place, Row, Scope
from .values import Closure, Given, Value, as_list

if TYPE_CHECKING:
    from .evaluator import Evaluator


def run(evaluator: Evaluator, loop: s.For, scope: Scope, piped: Given | None) -> Value:
    """The last carried value; or, if nothing is carried, the list of the turns' values."""
    carried, pattern = None, None
    if piped:
        scope.values["it"] = carried = piped.value
        pattern = s.Name(loop.span, "it")
    if loop.carry:
        carried, pattern = evaluator.evaluate(loop.carry.value, scope), loop.carry.pattern
    results: list[Value] = []
    for turn, place in _turns(evaluator, loop, scope, scope.path, ()):
        with turn.blaming(loop.body.result.span):
            if pattern:
                unpack(pattern, carried, turn)
            carried = evaluator.counted(_take_turn(evaluator, loop.body, turn, place))
        results.append(carried)
    return carried if pattern else evaluator.counted(tuple(results))


def _turns(
    evaluator: Evaluator, loop: s.For, scope: Scope, path: str, row: Row
) -> Iterator[tuple[Scope, Place | None]]:
    """For each turn, a scope with the loop's variables bound, and the place of its indices."""
    frame = Frame(scope.frame, loop.span, path, row=row) if row else None
    if len(row) == len(loop.clauses):
        yield scope.inner(None, frame), scope.place and Place(path)
        return
    clause = loop.clauses[len(row)]
    items = evaluator.expect(as_list, clause.value, scope.inner(None, frame), "a loop's range")
    for index, item in enumerate(items):
        evaluator.spend(2)
        inner = scope.inner()
        unpack(clause.pattern, item, inner)
        below = f"{path}.{index}".lstrip(".")
        yield from _turns(evaluator, loop, inner, below, (*row, (clause.pattern, item)))


def _take_turn(evaluator: Evaluator, body: s.Body, loop: Scope, place: Place | None) -> Value:
    """A body that is one unlabelled call takes the turn's own path."""
    scope, mark = loop.inner(place), evaluator.ledger.begin()
    match body.statements, body.result:
        case (), s.Call() as stage:
            piped = None
        case (), s.Pipe(source=s.Name() as source, stages=(stage,)) if s.is_call(stage):
            piped = Given(evaluator.evaluate(source, scope), source.span)
        case _:
            stage = piped = None
    if stage is None or scope.in_prelude:
        value = evaluator.evaluate(body, scope)
    else:
        callee, arguments = calls.application(evaluator, stage, scope, piped)
        with scope.blaming(stage.span):
            if isinstance(callee, Closure):
                return calls.call_at(evaluator, callee, arguments, stage.span, loop, place)
            value = calls.call(evaluator, callee, arguments, stage.span, scope)
    return (
        value if scope.in_prelude else evaluator.record(mark, loop, place, "turn", body.span, value)
    )
