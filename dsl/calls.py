"""Calling a block, a builtin or an instance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ..graph.errors import TypeMismatch
from ..graph.origin import Span
from . import limits
from . import syntax as s
from .diagnostics import Mistake
from .modules import PRELUDE_MODULE
from .scopes import Entry, Frame, Place, Scope
from .signatures import Builtin, signature_of, usage
from .values import Closure, Given, Instance, Value, as_shape, describe, is_data, weigh

if TYPE_CHECKING:
    from .evaluator import Evaluator

# The results of calls that took plain data and gave plain data, such as those that work out a
# padding. Arguments are spelled out in the key, since Python holds 1, 1.0 and True to be equal.
Memo: TypeAlias = dict[tuple[s.Block, str], Value]


def application(
    evaluator: Evaluator, node: s.Expression, scope: Scope, piped: Given | None = None
) -> tuple[Value, tuple[Given, ...]]:
    """The values of a call's callee and arguments. A piped value comes first."""
    head, written = s.application(node)
    callee, *values = evaluator.each(evaluator.evaluate, [head, *(x.value for x in written)], scope)
    arguments = [Given(v, x.value.span, x.name) for v, x in zip(values, written, strict=True)]
    return callee, (piped, *arguments) if piped else tuple(arguments)


def call(
    evaluator: Evaluator,
    callee: Value,
    arguments: Sequence[Given],
    span: Span,
    scope: Scope,
    label: s.Name | None = None,
) -> Value:
    """Call at a place of the callee's own, if its label or its name gives it one."""
    if not isinstance(callee, (Closure, Builtin, Instance)):
        help = "a `let`, a parameter or a const may be hiding the block of that name"
        raise Mistake(f"can't call {describe(callee)}", help)
    place = scope.enter(label, callee.name if isinstance(callee, Closure) else None, span)
    return call_at(evaluator, callee, arguments, span, scope, place)


def call_at(
    evaluator: Evaluator,
    callee: Closure | Builtin | Instance,
    arguments: Sequence[Given],
    span: Span,
    scope: Scope,
    place: Place | None,
) -> Value:
    evaluator.spend(sum(weigh(x.value) // 2 for x in arguments if isinstance(x.value, tuple)))
    mark = evaluator.ledger.begin()
    match callee:
        case Closure():
            value = invoke(evaluator, callee, arguments, span, scope, place)
        case Builtin():
            inner = scope if place is scope.place else scope.inner(place)
            value = _builtin(evaluator, callee, arguments, span, inner)
        case Instance():
            # Each call starts afresh at the instance's path, so it comes to the same weights.
            ordered = sorted([*arguments, *callee.arguments], key=lambda x: x.name is not None)
            value = call_at(evaluator, callee.closure, ordered, span, scope, Place(callee.path))
    built_in = (
        callee.module is PRELUDE_MODULE
        if isinstance(callee, Closure)
        else isinstance(callee, Builtin)
    )
    return evaluator.record(mark, scope, place, callee.name, span, value, built_in)


def _builtin(
    evaluator: Evaluator, builtin: Builtin, arguments: Sequence[Given], span: Span, scope: Scope
) -> Value:
    try:
        value = evaluator.build(scope, span, lambda: builtin(arguments))
    except TypeMismatch as error:
        if scope.in_prelude or (isinstance(error, Mistake) and error.help):
            raise
        raise Mistake(str(error), builtin.help, getattr(error, "span", None)) from None
    if builtin.name != "random":
        return value
    name = evaluator.place(scope, "draw at random").join("random")
    return evaluator.build(scope, span, lambda: evaluator.ledger.draw(name, as_shape(value, "")))


def invoke(
    evaluator: Evaluator,
    closure: Closure,
    arguments: Sequence[Given],
    span: Span,
    caller: Scope,
    place: Place | None,
) -> Value:
    """Run a block's body at a place in the net."""
    block, key = closure.block, None
    if not closure.captured and all(is_data(x.value) for x in arguments):
        key = block, repr([(x.name and x.name.text, x.value) for x in arguments])
        if key in evaluator.memo:
            return evaluator.counted(evaluator.memo[key])

    signature = signature_of(block)
    given = signature.assign(arguments)
    entry = caller.entry
    if closure.module is PRELUDE_MODULE and not caller.in_prelude:
        entry = Entry(span, given)
    frame = Frame(caller.frame, span, place.path if place else "", closure.name)
    scope = Scope(closure.module, place, frame, entry, closure.captured).inner()

    effects = evaluator.effects
    bind(evaluator, block.parameters, given, scope, f"`{closure.name}`")
    value = evaluator.evaluate(block.body, scope)
    if block.result:
        what, where = f"the result of `{closure.name}`", s.last(block.body).span
        with scope.blaming(where):
            value = evaluator.matcher(scope).check(block.result, value, what, where)
    if key and effects == evaluator.effects and is_data(evaluator.counted(value)):
        evaluator.memo[key] = value
    return value


def bind(
    evaluator: Evaluator,
    parameters: Sequence[s.Parameter],
    given: Mapping[str, Given],
    scope: Scope,
    owner: str,
) -> None:
    """Give each parameter its value, and each size that the types name its own."""
    evaluator.spend(limits.CALL_STEPS + len(parameters))
    scope.values.update(
        {x.name.text: given[x.name.text].value for x in parameters if not x.default}
    )
    matcher = evaluator.matcher(scope)
    for parameter in parameters:
        name = parameter.name.text
        if name in given:
            value, span = given[name].value, given[name].span
        else:
            assert parameter.default
            value, span = evaluator.evaluate(parameter.default, scope), parameter.default.span
        try:
            scope.values[name] = matcher.check(parameter.type, value, f"`{name}` of {owner}", span)
        except Mistake as error:
            error.help = error.help or usage(owner, (x.name.text for x in parameters))
            raise
