"""Statements: naming values, declaring weights and instances, updating state, and `require`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ..graph import primitives as p
from ..graph.errors import TypeMismatch
from ..graph.node import Node
from ..graph.origin import Origin, at
from ..graph.types import Type
from ..graph.weights import Range
from . import calls
from . import syntax as s
from .diagnostics import Mistake
from .ledger import as_initialiser, as_range
from .scopes import Scope
from .signatures import unpack
from .values import Closure, Given, Instance, as_bool, as_shape, as_tensor, describe, is_data, show

if TYPE_CHECKING:
    from .evaluator import Evaluator


def execute(evaluator: Evaluator, statement: s.Statement, scope: Scope) -> None:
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
    scope.values[layer.name.text] = Instance(callee, arguments, place.path)


def _declare(evaluator: Evaluator, weight: s.Weight, scope: Scope) -> None:
    name = evaluator.place(scope, "declare a weight").weight(weight.name)
    shape = evaluator.expect(as_shape, weight.shape, scope, "a weight's sizes")
    start, span = evaluator.evaluate(weight.initialiser, scope), weight.initialiser.span
    with scope.blaming(span):
        if isinstance(start, Closure):
            start = calls.invoke(evaluator, start, [Given(shape, span)], span, scope, None)
        initialiser = as_initialiser(start)
    valid = Range()
    if weight.within:
        with scope.blaming(weight.within.span):
            valid = as_range(evaluator.evaluate(weight.within, scope), initialiser)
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

    def value_of(match: re.Match[str]) -> str:
        holder = scope.holder(match[1])
        return show(holder.values[match[1]]) if holder else match[0]

    text = str(require.message.value) if require.message else "this requirement doesn't hold"
    message, span = re.sub(r"\{(\w+)\}", value_of, text), require.condition.span
    if isinstance(holds, Node):
        path = evaluator.place(scope, "set a least batch").path
        with scope.blaming(span):
            message = f"{path}: {message}" if path else message
            return evaluator.ledger.require(holds, message, scope.visible(span))
    with scope.blaming(span):
        as_bool(holds, "a requirement")
    names = list(dict.fromkeys(name.text for name in s.names_in(require.condition)))
    if scope.entry and scope.in_prelude:  # blame the user's argument, if just one is involved
        blamed = [scope.entry.arguments[name] for name in names if name in scope.entry.arguments]
        raise Mistake(message, span=blamed[0] if len(blamed) == 1 else span)
    values = {name: holder.values[name] for name in names if (holder := scope.holder(name))}
    known = [f"{name} = {show(value)}" for name, value in values.items() if is_data(value)]
    raise Mistake(message, f"here {', '.join(known)}" if known else "", span)
