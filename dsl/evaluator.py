"""Elaboration: running a source's structure while compiling, which leaves its graph behind.

Numbers, lists, branches, loops and calls are evaluated away. Operations on tensors build nodes.
This file has the expressions; calls.py, loops.py and statements.py have the rest.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from ..graph import primitives as p
from ..graph.errors import TypeMismatch
from ..graph.node import Node
from ..graph.origin import Origin, Span, at, is_under
from . import calls, limits, loops, operators, statements
from . import syntax as s
from .builtins import BUILTINS
from .diagnostics import Diagnostic, Mistake, suggest, together
from .indexing import Selector, subscript
from .ledger import Ledger
from .matching import Matcher
from .modules import Definition, Module
from .operators import is_tensor
from .scopes import Place, Scope
from .values import (
    Closure,
    Failed,
    Given,
    Instance,
    Part,
    Value,
    as_bool,
    as_int,
    as_list,
    check_size,
    describe,
    weigh,
)

_T = TypeVar("_T")

_ELEMENTS_PER_STEP = 8
_PATIENCE = 200  # how often to go on after a mistake, which may be the same one again


class Evaluator:
    """One elaboration under way."""

    def __init__(
        self,
        overrides: Mapping[Definition, Value],
        training: bool = False,
        frozen: tuple[str, ...] = (),
        memo: calls.Memo | None = None,
    ) -> None:
        self.ledger = Ledger()
        self.memo: calls.Memo = {} if memo is None else memo
        self.frozen = frozen
        self.effects = 0
        """How often anything has depended on its place in the net."""
        self._definitions = dict(overrides)
        self._training = training
        self._depth = self._steps = 0
        self._survived: list[Diagnostic] = []

    def evaluate(self, node: s.Expression, scope: Scope, piped: Given | None = None) -> Value:
        """`piped` is the value that a pipe sends into this stage."""
        self._depth += 1
        try:
            self.spend(1)
            if self._depth > limits.DEPTH:
                raise RecursionError
            if not piped and type(node) is s.Name:  # half of all expressions, so it comes first
                return self._lookup(node, scope)
            if isinstance(node, s.Labelled):
                if scope.place and not scope.in_prelude and node.label.text != "_":
                    self.ledger.labels.append((node.label, scope.place.join(node.label.text)))
                return self.counted(self._stage(node.value, scope, piped, node.label))
            if piped or isinstance(node, (s.Call, s.For)):
                return self.counted(self._stage(node, scope, piped, None))
            return self._plain(node, scope)
        except TypeMismatch as error:
            diagnostic = scope.diagnose(error, node.span)
            if not diagnostic.help and not scope.in_prelude:
                diagnostic.help = self.matcher(scope).here(node)
            raise diagnostic from None
        except RecursionError:
            message = f"calls and expressions nest more than {limits.DEPTH} deep"
            raise scope.diagnose(Mistake(message, "repeat with `for`"), node.span) from None
        finally:
            self._depth -= 1

    def each(
        self, work: Callable[..., Value], items: Iterable[object], *more: object
    ) -> list[Value]:
        """`work(item, *more)` for independent items, so that each one's mistake is reported."""
        values: list[Value] = []
        errors: list[Diagnostic] = []
        for item in items:
            try:
                values.append(work(item, *more))
            except Diagnostic as error:
                errors.append(error)
                if not self.survives(error):
                    break
        if errors:
            raise together(errors)
        return values

    def survives(self, error: Diagnostic) -> bool:
        """Whether to look for more mistakes after this one."""
        self._survived.append(error)
        return len(self._survived) < _PATIENCE and self._steps <= limits.STEPS

    def expect(
        self, sort: Callable[[Value, str], _T], node: s.Expression, scope: Scope, what: str
    ) -> _T:
        """Evaluate something that must be of one sort, such as `as_int`."""
        value = self.evaluate(node, scope)
        with scope.blaming(node.span):
            return sort(value, what)

    def definition(self, definition: Definition) -> Value:
        """The value of a top-level name. Each is worked out once, when it is first needed."""
        if definition not in self._definitions:
            item, scope = definition.item, Scope(definition.module, None)
            if isinstance(item, s.Const):
                value, what = self.evaluate(item.value, scope), f"`{item.name.text}`"
                with scope.blaming(item.span):
                    value = self.matcher(scope).check(item.type, value, what, item.value.span)
            else:
                value = Closure(item, definition.module, {})
            self._definitions[definition] = value
        return self._definitions[definition]

    def _stage(
        self, node: s.Expression, scope: Scope, piped: Given | None, label: s.Name | None
    ) -> Value:
        """What may take a piped value or a label, and so may have a place in the net."""
        if isinstance(node, s.For):
            place = scope.enter(label, "loop", node.span)
            mark = self.ledger.begin()
            value = loops.run(self, node, scope.inner(place), piped)
            return self.record(mark, scope, place, "for", node.span, value)
        if isinstance(node, s.Call) or (piped and s.is_call(node)):
            callee, arguments = calls.application(self, node, scope, piped)
            return calls.call(self, callee, arguments, node.span, scope, label)
        inner = scope.inner(scope.enter(label, None, node.span))
        if piped and not s.is_call(s.unlabelled(node)):
            inner.values["it"], piped = piped.value, None
        mark = self.ledger.begin()
        value = self.evaluate(node, inner, piped)
        return self.record(mark, scope, inner.place, "", node.span, value)

    def _plain(self, node: s.Expression, scope: Scope) -> Value:
        match node:
            case s.Literal():
                return node.value
            case s.Operation():
                return self._operation(node, scope)
            case s.Body(statements=()):
                return self.evaluate(node.result, scope)
            case s.Body():
                return statements.run(self, node, scope.inner())
            case s.If():
                holds = self.expect(as_bool, node.condition, scope, "the condition of an `if`")
                return self.evaluate(node.then if holds else node.otherwise, scope)
            case s.Pipe():
                value = self.evaluate(node.source, scope)
                for i, stage in enumerate(node.stages):
                    span = stage.span if i else node.source.span
                    value = self.evaluate(stage, scope, Given(value, span))
                return value
            case s.List():
                return self._list(node, scope)
            case s.Is():
                value = self.evaluate(node.value, scope)
                return self.matcher(scope.inner()).matches(node.type, self.counted(value))
            case s.Attribute():
                return self._attribute(self.evaluate(node.owner, scope), node.name, scope)
            case s.Subscript():
                return self._subscript(node, scope)
            case _:
                assert isinstance(node, s.Block)
                captured = scope.flattened()
                self.spend(len(captured) // _ELEMENTS_PER_STEP)
                return Closure(node, scope.module, captured)

    def _lookup(self, name: s.Name, scope: Scope) -> Value:
        text = name.text
        if holder := scope.holder(text):
            if isinstance(value := holder.values[text], Failed):
                raise value.error
            return value
        if found := scope.module.find(text):
            return self.definition(found) if isinstance(found, Definition) else found
        if text in BUILTINS:
            return BUILTINS[text]
        match text:
            case "inf" | "pi":
                return getattr(math, text)
            case "training":
                return self.is_training(self.place(scope, "read `training`"))
            case "batch_size":
                return self.build(scope, name.span, p.BatchSize())
            case _:
                help = "a size is bound only by a type that its value matched"
                raise Mistake(f"`{text}` has no value here", help)

    def _operation(self, node: s.Operation, scope: Scope) -> Value:
        symbol = node.operator
        if len(node.operands) == 1:
            x = self.evaluate(node.operands[0], scope)
            return self._operate(scope, symbol, node.span, lambda: operators.unary(symbol, x))
        if symbol in ("and", "or"):
            x = self.evaluate(node.operands[0], scope)
            if x is (symbol == "or"):
                return x
            y = self.evaluate(node.operands[1], scope)
        else:
            x, y = self.each(self.evaluate, node.operands, scope)
        if not is_tensor(x) and not is_tensor(y):  # no node comes of it, so it needs no origin
            return self.counted(operators.binary(symbol, self.counted(x), y))
        return self._operate(scope, symbol, node.span, lambda: operators.binary(symbol, x, y))

    def _operate(self, scope: Scope, symbol: str, span: Span, make: Callable[[], Value]) -> Value:
        mark = self.ledger.begin()
        value = self.build(scope, span, make)
        return self.record(mark, scope, scope.place, symbol, span, value, built_in=True)

    def _list(self, node: s.List, scope: Scope) -> Value:
        values = self.each(self.evaluate, map(s.unspread, node.elements), scope)
        items: list[Value] = []
        for element, value in zip(node.elements, values, strict=True):
            if isinstance(element, s.Spread):
                with scope.blaming(element.items.span):
                    items += as_list(value, "what `..` spreads")
                self.spend(len(items) // _ELEMENTS_PER_STEP)
            else:
                items.append(value)
        return self.counted(tuple(items))

    def _attribute(self, owner: Value, name: s.Name, scope: Scope) -> Value:
        match owner, name.text:
            case Node(), "shape":
                return owner.shape
            case Node(), "rank":
                return owner.rank
            case Module(), text if text in owner.own:
                return self.definition(owner.own[text])
            case Instance() | Part(), text:
                with scope.blaming(name.span):
                    return self._part(owner.path, text)
            case _:
                help = "a tensor has `.shape` and `.rank`; apply a block with `x |> block`"
                if isinstance(owner, Module):
                    help = suggest(name.text, owner.own)
                raise Mistake(f"{describe(owner)} has no `{name.text}`", help, name.span)

    def _subscript(self, node: s.Subscript, scope: Scope) -> Value:
        owner = self.evaluate(node.owner, scope)
        selectors = [self._selector(index, scope) for index in node.indices]
        match owner, selectors:
            case Instance() | Part(), [int(turn)]:
                return self._part(owner.path, str(turn))
            case Node(), _:
                return self._operate(scope, "[]", node.span, lambda: subscript(owner, selectors))
            case _:
                return self.counted(subscript(owner, selectors))

    def _part(self, path: str, name: str) -> Value:
        if self._survived:  # the call that would have declared it may be the one that failed
            raise self._survived[0]
        return self.ledger.part(path, name)

    def _selector(self, index: s.Expression | s.Slice | s.Dots, scope: Scope) -> Selector:
        if isinstance(index, s.Dots):
            return ...
        if not isinstance(index, s.Slice):
            return self.counted(self.evaluate(index, scope))
        start, stop, step = (
            part and self.expect(as_int, part, scope, "a slice's bound")
            for part in (index.start, index.stop, index.step)
        )
        if step == 0:
            raise Mistake("a slice's step can't be 0", span=index.span)
        return slice(start, stop, step)

    # What calls, loops and statements need of the elaboration

    def matcher(self, scope: Scope) -> Matcher:
        return Matcher(scope, self.evaluate, self.spend)

    def place(self, scope: Scope, action: str) -> Place:
        """The place of an action that needs one."""
        if scope.place is None:
            raise Mistake(f"a const or an initialiser can't {action}", "do that inside the net")
        self.effects += 1
        return scope.place

    def is_training(self, place: Place) -> bool:
        return self._training and not any(is_under(place.path, path) for path in self.frozen)

    def build(self, scope: Scope, span: Span, make: Callable[[], Value]) -> Value:
        """Make a value whose nodes, if it has any, come from this place in the source."""
        with at(Origin(scope.path, scope.visible(span))):
            value = make()
        if isinstance(value, Node):
            check_size(value.shape)
            self.spend(limits.OPERATION_STEPS)
        return self.counted(value)

    def record(
        self,
        mark: int,
        scope: Scope,
        place: Place | None,
        block: str,
        span: Span,
        value: Value,
        built_in: bool = False,
    ) -> Value:
        """Put in the outline what ran since `mark`: a layer, or other work in the user's text."""
        if place and place is not scope.place:
            self.ledger.finish(mark, place.path, block, scope.visible(span), value, built_in)
        elif place and built_in and not scope.in_prelude:
            self.ledger.finish(mark, None, block, span, value, built_in)
        return value

    def counted(self, value: Value) -> Value:
        """Handling a list costs steps in proportion to its length."""
        if isinstance(value, tuple):
            self.spend(weigh(value) // _ELEMENTS_PER_STEP)
        return value

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.STEPS:
            raise Mistake(
                f"the net is too large: it takes more than {limits.STEPS:,} steps to unroll",
                "look for a loop with far more turns than you meant",
            )
