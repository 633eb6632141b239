"""Statements: naming values, declaring weights and instances, updating state, and `require`."""

from __future__ import annotations

from math import isfinite
from typing import TYPE_CHECKING

from ..graph import primitives as p
from ..graph.errors import TypeMismatch
from ..graph.node import Node
from ..graph.origin import Origin, at
from ..graph.types import Type
from ..graph.weights import Fill, Initialiser, Normal, Range, Uniform
from . import calls
from . import syntax as s
from .diagnostics import Diagnostic, Mistake, together
from .matching import unpack
from .scopes import Scope
from .values import (
    Closure,
    Failed,
    Given,
    Instance,
    Value,
    as_bool,
    as_list,
    as_real,
    as_shape,
    as_tensor,
    describe,
    is_number,
    show,
)

if TYPE_CHECKING:
    from .evaluator import Evaluator


def run(evaluator: Evaluator, body: s.Body, scope: Scope) -> Value:
    """After a mistake in a `let`, what doesn't depend on its names is still checked."""
    errors: list[Diagnostic] = []
    try:
        for statement in body.statements:
            try:
                _execute(evaluator, statement, scope)
            except Diagnostic as error:
                if not isinstance(statement, s.Let) or not evaluator.survives(error):
                    raise
                errors.append(error)
                sizes = s.names_in(statement.type) if statement.type else ()
                names = [
                    *s.names_in(statement.pattern),
                    *filter(evaluator.matcher(scope).is_free, sizes),
                ]
                scope.values.update({name.text: Failed(error) for name in names})
        value = evaluator.evaluate(body.result, scope)
    except Diagnostic as error:
        raise together([*errors, error]) from None
    if errors:
        raise together(errors)
    return value


def _execute(evaluator: Evaluator, statement: s.Statement, scope: Scope) -> None:
    try:
        match statement:
            case s.Let():
                value = evaluator.counted(evaluator.evaluate(statement.value, scope))
                if statement.type:
                    span = statement.value.span
                    value = evaluator.matcher(scope).check(statement.type, value, "this", span)
                unpack(statement.pattern, value, scope)
            case s.Layer():
                _instantiate(evaluator, statement, scope)
            case s.Weight():
                _declare(evaluator, statement, scope)
            case s.Next():
                _update(evaluator, statement, scope)
            case s.Require():
                _require(evaluator, statement, scope)
    except TypeMismatch as error:
        raise scope.diagnose(error, statement.span) from None


def _instantiate(evaluator: Evaluator, layer: s.Layer, scope: Scope) -> None:
    callee, arguments = calls.application(evaluator, layer.call, scope)
    if not isinstance(callee, Closure):
        raise Mistake(
            f"a layer is made from a block with a body, not {describe(callee)}",
            "write the call without its first argument: `layer tower = encoder(64);`",
            layer.call.span,
        )
    place = evaluator.place(scope, "declare a layer").labelled(layer.name)
    evaluator.ledger.labels.append((layer.name, place.path))
    scope.values[layer.name.text] = Instance(callee, arguments, place.path)


def _declare(evaluator: Evaluator, weight: s.Weight, scope: Scope) -> None:
    name = evaluator.place(scope, "declare a weight").weight(weight.name)
    shape = evaluator.expect(as_shape, weight.shape, scope, "a weight's sizes")
    start, span = evaluator.evaluate(weight.initialiser, scope), weight.initialiser.span
    with scope.blaming(span):
        if isinstance(start, Closure):
            start = calls.invoke(evaluator, start, [Given(shape, span)], span, scope, None)
        initialiser = _as_initialiser(start)
    valid = Range()
    if weight.within:
        with scope.blaming(weight.within.span):
            valid = _as_range(evaluator.evaluate(weight.within, scope), initialiser)
    role = "param" if weight.trainable else "state"
    with at(Origin(scope.path, scope.visible(weight.name.span))):
        node = evaluator.ledger.declare(p.Argument(name, role, Type(shape), initialiser, valid))
    scope.values[weight.name.text] = evaluator.ledger.current(node)
    if not weight.trainable:
        scope.states[weight.name.text] = node


def _update(evaluator: Evaluator, update: s.Next, scope: Scope) -> None:
    name = update.name.text
    owner = next(outer for outer in scope.chain() if name in outer.states)
    state, place = owner.states[name], evaluator.place(owner, "update state")
    if not evaluator.is_training(place):
        return
    place.update(update.name)
    with at(Origin(scope.path, scope.visible(update.span))):
        value = evaluator.expect(as_tensor, update.value, scope, f"the next `{name}`")
    if value.type.per_example:
        help = "state is shared: combine the examples with `batch_sum` or `batch_mean`"
        raise Mistake(f"the next `{name}` differs between examples", help, update.value.span)
    if value.type != state.type:
        message = f"the next `{name}` must be {show(state)}, not {show(value)}"
        raise Mistake(message, span=update.value.span)
    evaluator.ledger.updates[state] = value


def _require(evaluator: Evaluator, require: s.Require, scope: Scope) -> None:
    holds = evaluator.evaluate(require.condition, scope)
    if holds is True:
        return None
    span = require.condition.span
    message = str(require.message.value) if require.message else "this requirement doesn't hold"
    for name in require.shown():
        message = message.replace(f"{{{name.text}}}", show(evaluator.evaluate(name, scope)))
    if isinstance(holds, Node):
        path = evaluator.place(scope, "set a least batch").path
        with scope.blaming(span):
            message = f"{path}: {message}" if path else message
            return evaluator.ledger.require(holds, message, scope.visible(span))
    with scope.blaming(span):
        as_bool(holds, "a requirement")
    if scope.entry and scope.in_prelude:  # blame the user's argument, if just one is involved
        given = scope.entry.arguments
        names = {name.text for name in s.names_in(require.condition)} & {*list(given)[1:]}
        span = given[names.pop()].span if len(names) == 1 else span
    raise Mistake(message, evaluator.matcher(scope).here(require.condition), span)


def _as_initialiser(value: Value) -> Initialiser | None:
    if value is None:
        return None
    if is_number(value) and isfinite(value):
        return Fill(float(value))
    if isinstance(value, Normal | Uniform):
        return value
    help = "write a number, `normal(std)`, `uniform(low, high)` or a block such as `he`"
    raise Mistake(f"{describe(value)} is no initialiser", help)


def _as_range(value: Value, initialiser: Initialiser | None) -> Range:
    bounds = [as_real(bound, "a bound") for bound in as_list(value, "a range")]
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise Mistake(f"{show(value)} is no range", "write `within (low, high)`")
    low, high = bounds
    match initialiser:
        case Fill(start):
            inside = low <= start <= high
        case Uniform():
            inside = low <= initialiser.low and initialiser.high <= high
        case Normal():
            inside = not isfinite(low) and not isfinite(high)
        case None:
            inside = True
    if not inside:
        help = "start it from a number or a `uniform` inside the range"
        raise Mistake(f"the initialiser can give values outside ({low:g}, {high:g})", help)
    return Range(low, high)
