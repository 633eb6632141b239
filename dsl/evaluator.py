"""Elaboration: running a source's structure while compiling, which leaves its graph behind.

Numbers, lists, branches, loops and calls are evaluated away. Operations on tensors build nodes.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import TypeVar

from ..graph import primitives as p
from ..graph.errors import TypeMismatch
from ..graph.node import Node
from ..graph.origin import Origin, Span, at, is_under
from ..graph.program import Layer
from ..graph.types import Type
from ..graph.weights import Range
from . import limits, operators
from . import syntax as s
from .builtins import BUILTINS, Builtin
from .diagnostics import Mistake, suggest
from .indexing import subscript
from .ledger import Ledger, as_initialiser, as_range
from .modules import PRELUDE_MODULE, Definition, Module
from .scopes import Entry, Frame, Place, Scope
from .signatures import Matcher, assign, call_builtin, unpack
from .values import (
    Closure,
    Given,
    Instance,
    Part,
    Value,
    as_bool,
    as_int,
    as_list,
    as_shape,
    as_tensor,
    check_size,
    describe,
    is_int,
    show,
    tensors_in,
    weigh,
)

_T = TypeVar("_T")
_Bindings = tuple[tuple[s.Pattern, Value], ...]

_ELEMENTS_PER_STEP = 8


class Evaluator:
    def __init__(
        self, overrides: Mapping[Definition, Value], training: bool, frozen: Collection[str]
    ) -> None:
        self.ledger = Ledger()
        self._consts = dict(overrides)
        self._training = training
        self._frozen = frozen
        self._updated: set[tuple[Place, Node]] = set()
        self._depth = self._steps = self._operations = 0

    # Expressions

    def evaluate(self, node: s.Expression, scope: Scope, piped: Given | None = None) -> Value:
        """`piped` is the value that a pipe sends into this stage."""
        self._depth += 1
        try:
            self._spend(1)
            if self._depth > limits.DEPTH:
                raise Mistake(f"calls and expressions nest more than {limits.DEPTH} deep")
            value = self._evaluate(node, scope, piped)
        except TypeMismatch as error:
            raise scope.diagnose(error, node.span) from None
        self._depth -= 1
        return value

    def expect(
        self, sort: Callable[[Value, str], _T], node: s.Expression, scope: Scope, what: str
    ) -> _T:
        value = self.evaluate(node, scope)
        try:
            return sort(value, what)
        except TypeMismatch as error:
            raise scope.diagnose(error, node.span) from None

    def _evaluate(self, node: s.Expression, scope: Scope, piped: Given | None) -> Value:
        if piped or isinstance(node, s.Call | s.For | s.Labelled):
            if isinstance(node, s.Labelled):
                return self._stage(node.value, scope, piped, node.label)
            return self._stage(node, scope, piped, None)
        match node:
            case s.Name():
                return self._lookup(node, scope)
            case s.Literal():
                return node.value
            case s.Operation():
                return self._operation(node, scope)
            case s.Body():
                inner = scope.inner() if node.statements else scope
                for statement in node.statements:
                    try:
                        self._execute(statement, inner)
                    except TypeMismatch as error:
                        raise inner.diagnose(error, statement.span) from None
                return self.evaluate(node.result, inner)
            case s.If():
                holds = self.expect(as_bool, node.condition, scope, "the condition of an `if`")
                return self.evaluate(node.then if holds else node.otherwise, scope)
            case s.Pipe():
                value = self.evaluate(node.source, scope)
                for before, stage in zip((node.source, *node.stages), node.stages, strict=False):
                    span = node.source.span if before is node.source else stage.span
                    value = self.evaluate(stage, scope, Given(value, span))
                return value
            case s.List():
                return self._list(node, scope)
            case s.Is():
                value = self.evaluate(node.value, scope)
                return self.matcher(scope.inner()).matches(node.type, value)
            case s.Attribute():
                return self._attribute(self.evaluate(node.owner, scope), node.name, scope)
            case s.Subscript():
                return self._subscript(node, scope)
            case s.Block():
                captured = scope.flattened()
                self._spend(len(captured) // _ELEMENTS_PER_STEP)
                return Closure(node, scope.module, captured)

    def _lookup(self, name: s.Name, scope: Scope) -> Value:
        text = name.text
        if holder := scope.holder(text):
            return holder.values[text]
        if found := scope.module.find(text):
            return self.definition(found) if isinstance(found, Definition) else found
        if text in BUILTINS:
            return BUILTINS[text]
        match text:
            case "inf" | "pi":
                return getattr(math, text)
            case "training":
                return self._is_training(self._place(scope, "read `training`"))
            case "batch_size":
                return self._build(scope, name.span, p.BatchSize())
            case _:
                help = "a size is bound only by a type that its value matched"
                raise Mistake(f"`{text}` has no value here", help)

    def definition(self, definition: Definition) -> Value:
        """The value of a top-level name. Each is worked out once, when it is first needed."""
        if definition not in self._consts:
            item, scope = definition.item, Scope(definition.module, None)
            if isinstance(item, s.Const):
                value = self.evaluate(item.value, scope)
                try:
                    what = f"`{item.name.text}`"
                    value = self.matcher(scope).check(item.type, value, what, item.value.span)
                except Mistake as error:
                    raise scope.diagnose(error, item.span) from None
            else:
                value = Closure(item, definition.module, {})
            self._consts[definition] = value
        return self._consts[definition]

    def _operation(self, node: s.Operation, scope: Scope) -> Value:
        first = self.evaluate(node.operands[0], scope)
        if len(node.operands) == 1:
            return self._build(scope, node.span, operators.unary, node.operator, first)
        if (node.operator == "and" and first is False) or (node.operator == "or" and first is True):
            return first
        second = self.evaluate(node.operands[1], scope)
        return self._build(scope, node.span, operators.binary, node.operator, first, second)

    def _list(self, node: s.List, scope: Scope) -> Value:
        items: list[Value] = []
        for element in node.elements:
            if isinstance(element, s.Spread):
                spread = self.expect(as_list, element.items, scope, "what `..` spreads")
                items += self._counted(spread)
            else:
                items.append(self.evaluate(element, scope))
        return self._counted(tuple(items))

    def _attribute(self, owner: Value, name: s.Name, scope: Scope) -> Value:
        match owner, name.text:
            case Node(), "shape":
                return owner.shape
            case Node(), "rank":
                return owner.rank
            case Module(), text if text in owner.own:
                return self.definition(owner.own[text])
            case Instance() | Part(), text:
                try:
                    return self.ledger.part(owner.path, text)
                except Mistake as error:
                    raise scope.diagnose(error, name.span) from None
            case _:
                help = "a tensor has `.shape` and `.rank`; apply a block with `x |> block`"
                if isinstance(owner, Module):
                    help = suggest(name.text, owner.own)
                raise Mistake(f"{describe(owner)} has no `{name.text}`", help, name.span)

    def _subscript(self, node: s.Subscript, scope: Scope) -> Value:
        owner = self.evaluate(node.owner, scope)
        selectors: list[Value | slice | EllipsisType] = []
        for index in node.indices:
            if isinstance(index, s.Slice):
                start, stop, step = (
                    part and self.expect(as_int, part, scope, "a slice's bound")
                    for part in (index.start, index.stop, index.step)
                )
                if step == 0:
                    raise Mistake("a slice's step can't be 0", span=index.span)
                selectors.append(slice(start, stop, step))
            else:
                selectors.append(... if isinstance(index, s.Dots) else self.evaluate(index, scope))
        match owner, selectors:
            case Instance() | Part(), [int(turn)]:
                return self.ledger.part(owner.path, str(turn))
            case _:
                return self._build(scope, node.span, subscript, owner, selectors)

    # Calls and loops: what has a place in the net

    def _stage(
        self, node: s.Expression, scope: Scope, piped: Given | None, label: s.Name | None
    ) -> Value:
        if isinstance(node, s.Call) or (
            piped and s.is_call_stage(node) and not isinstance(node, s.Labelled)
        ):
            callee, arguments = self._application(node, scope)
            return self.call(
                callee, (piped, *arguments) if piped else arguments, node.span, scope, label
            )
        if isinstance(node, s.For):
            place = self._enter(scope, label, "loop", node.span)
            return self._record(
                place, scope, "for", node.span, lambda: self._loop(node, scope.inner(place), piped)
            )
        inner = scope.inner(place := self._enter(scope, label, None, node.span))
        if piped and not s.is_call_stage(node):
            inner.values["it"], piped = piped.value, None
        return self._record(place, scope, "", node.span, lambda: self.evaluate(node, inner, piped))

    def _application(self, node: s.Expression, scope: Scope) -> tuple[Value, tuple[Given, ...]]:
        if not isinstance(node, s.Call):
            return self.evaluate(node, scope), ()
        callee = self.evaluate(node.callee, scope)
        return callee, tuple(
            Given(self.evaluate(x.value, scope), x.value.span, x.name) for x in node.arguments
        )

    def call(
        self,
        callee: Value,
        arguments: Sequence[Given],
        span: Span,
        scope: Scope,
        label: s.Name | None = None,
    ) -> Value:
        if not isinstance(callee, Closure | Builtin | Instance):
            help = "a `let`, a parameter or a const may be hiding the block of that name"
            raise Mistake(f"can't call {describe(callee)}", help)
        if isinstance(callee, Closure):
            name, place = callee.name, self._enter(scope, label, callee.name, span)
        else:
            name, place = show(callee), self._enter(scope, label, None, span)

        def run() -> Value:
            match callee:
                case Closure():
                    return self.invoke(callee, arguments, span, scope, place)
                case Builtin():
                    return self._call_builtin(callee, arguments, span, scope.inner(place))
                case Instance():
                    return self._call_instance(callee, arguments, span, scope)

        return self._record(place, scope, name, span, run)

    def _call_builtin(
        self, builtin: Builtin, arguments: Sequence[Given], span: Span, scope: Scope
    ) -> Value:
        self._spend(sum(weigh(x.value) for x in arguments if isinstance(x.value, tuple)))
        value = self._build(scope, span, call_builtin, builtin, arguments)
        if builtin.name != "random":
            return value
        name = self._place(scope, "draw at random").join("random")
        return self._build(scope, span, self.ledger.draw, name, as_shape(value, "a shape"))

    def _call_instance(
        self, instance: Instance, arguments: Sequence[Given], span: Span, scope: Scope
    ) -> Value:
        ordered = sorted([*arguments, *instance.arguments], key=lambda x: x.name is not None)
        closure, place = instance.closure, Place(instance.path)
        return self._record(
            place,
            scope,
            closure.name,
            span,
            lambda: self.invoke(closure, ordered, span, scope, place),
        )

    def invoke(
        self,
        closure: Closure,
        arguments: Sequence[Given],
        span: Span,
        caller: Scope,
        place: Place | None,
    ) -> Value:
        """Run a block's body at a place in the net."""
        block = closure.block
        names = [parameter.name.text for parameter in block.parameters]
        required = [x.name.text for x in block.parameters if x.default is None]
        assigned = assign(closure.name, names, required, arguments)

        entry = caller.entry
        if closure.module is PRELUDE_MODULE and not caller.in_prelude:
            entry = Entry(
                span, {name: assigned[name].span for name in names[1:] if name in assigned}
            )
        frame = Frame(caller.frame, span, place.path if place else "", closure.name)
        outer = (
            Scope(closure.module, place, values=dict(closure.captured))
            if closure.captured
            else None
        )
        scope = Scope(closure.module, place, frame, entry, outer=outer)
        self.bind(block.parameters, assigned, scope, f" of `{closure.name}`")
        value = self.evaluate(block.body, scope)
        try:
            what = f"the result of `{closure.name}`"
            return self.matcher(scope).check(block.result, value, what, s.last(block.body).span)
        except Mistake as error:
            raise scope.diagnose(error, span) from None

    def bind(
        self,
        parameters: Sequence[s.Parameter],
        given: Mapping[str, Given],
        scope: Scope,
        whose: str,
    ) -> None:
        scope.values.update(
            {x.name.text: given[x.name.text].value for x in parameters if not x.default}
        )
        matcher = self.matcher(scope)
        for parameter in parameters:
            name = parameter.name.text
            if name in given:
                value, span = given[name].value, given[name].span
            else:
                assert parameter.default
                value, span = self.evaluate(parameter.default, scope), parameter.default.span
            if parameter.type:
                self._spend(weigh(value) if isinstance(value, tuple) else 1)
            scope.values[name] = matcher.check(parameter.type, value, f"`{name}`{whose}", span)

    def _loop(self, loop: s.For, scope: Scope, piped: Given | None) -> Value:
        """The last carried value; or if nothing is carried, the list of the turns' values."""
        carried, pattern = None, None
        if piped:
            scope.values["it"], carried, pattern = piped.value, piped.value, s.Name(loop.span, "it")
        if loop.carry:
            carried, pattern = self.evaluate(loop.carry.value, scope), loop.carry.pattern
        results: list[Value] = []
        for turn in self._turns(loop, scope, scope.path, ()):
            try:
                if pattern:
                    unpack(pattern, carried, turn)
                carried = self._turn(loop.body, turn)
            except TypeMismatch as error:
                raise turn.diagnose(error, loop.body.result.span) from None
            results.append(carried)
        return carried if pattern else self._counted(tuple(results))

    def _turns(self, loop: s.For, scope: Scope, path: str, row: _Bindings) -> Iterator[Scope]:
        """A scope for each turn, with the loop's variables bound, at the path of its indices."""
        if len(row) == len(loop.clauses):
            place = scope.place and Place(path)
            yield scope.inner(place, Frame(scope.frame, loop.span, path, bindings=row))
            return
        clause = loop.clauses[len(row)]
        known = scope.inner(
            frame=Frame(scope.frame, loop.span, path, bindings=row) if row else None
        )
        for index, item in enumerate(
            self.expect(as_list, clause.value, known, "what a loop runs over")
        ):
            self._spend(2)
            inner = scope.inner()
            unpack(clause.pattern, item, inner)
            below = f"{path}.{index}".lstrip(".")
            yield from self._turns(loop, inner, below, (*row, (clause.pattern, item)))

    def _turn(self, body: s.Body, scope: Scope) -> Value:
        """A body that is one unlabelled call takes the turn's own path."""
        match body:
            case s.Body(statements=(), result=s.Call() as stage):
                piped = None
            case s.Body(
                statements=(), result=s.Pipe(source=s.Name() as source, stages=(stage,))
            ) if s.is_call_stage(stage) and not isinstance(stage, s.Labelled):
                piped = Given(self.evaluate(source, scope), source.span)
            case _:
                return self.evaluate(body, scope)
        callee, arguments = self._application(stage, scope)
        arguments = (piped, *arguments) if piped else arguments
        try:
            if not isinstance(callee, Closure) or scope.in_prelude:
                return self.call(callee, arguments, stage.span, scope)
            place = scope.place
            return self._record(
                place,
                None,
                callee.name,
                stage.span,
                lambda: self.invoke(callee, arguments, stage.span, scope, place),
            )
        except TypeMismatch as error:
            raise scope.diagnose(error, stage.span) from None

    def _enter(
        self, scope: Scope, label: s.Name | None, stem: str | None, span: Span
    ) -> Place | None:
        """The place of a call or a loop. Inside the prelude, only a label opens a new one."""
        if scope.place is None or (label and label.text == "_"):
            return scope.place
        if label:
            return scope.place.labelled(label)
        return (
            scope.place if stem is None or scope.in_prelude else scope.place.unlabelled(stem, span)
        )

    def _record(
        self,
        place: Place | None,
        around: Scope | None,
        block: str,
        span: Span,
        run: Callable[[], Value],
    ) -> Value:
        """Run something, and list it as a layer if it has a place of its own and gives tensors."""
        if place is None or (around and place is around.place):
            return run()
        layers = self.ledger.layers
        position = len(layers)
        layers.append(None)
        value = run()
        if isinstance(value, tuple):
            self._counted(value)
        if outputs := tensors_in(value):
            layers[position] = Layer(
                place.path, block, around.visible(span) if around else span, outputs
            )
        return value

    # Statements

    def _execute(self, statement: s.Statement, scope: Scope) -> None:
        match statement:
            case s.Let():
                value = self.evaluate(statement.value, scope)
                value = self.matcher(scope).check(
                    statement.type, value, "this", statement.value.span
                )
                unpack(statement.pattern, value, scope)
            case s.Layer():
                callee, arguments = self._application(statement.call, scope)
                if not isinstance(callee, Closure):
                    help = "write the call without its first argument: `layer tower = encoder(64);`"
                    message = f"a layer is made from a block with a body, not {describe(callee)}"
                    raise Mistake(message, help, statement.call.span)
                place = self._place(scope, "declare a layer").labelled(statement.name)
                scope.values[statement.name.text] = Instance(callee, arguments, place.path)
            case s.Weight():
                self._declare(statement, scope)
            case s.Next():
                self._update(statement, scope)
            case s.Require():
                self._require(statement, scope)

    def _declare(self, weight: s.Weight, scope: Scope) -> None:
        name = self._place(scope, "declare a weight").weight(weight.name)
        shape = self.expect(as_shape, weight.shape, scope, "a weight's sizes")
        span = weight.initialiser.span
        start = self.evaluate(weight.initialiser, scope)
        if isinstance(start, Closure):
            start = self.invoke(start, [Given(shape, weight.shape.span)], span, scope, None)
        try:
            initialiser = as_initialiser(start)
        except Mistake as error:
            raise scope.diagnose(error, span) from None
        valid = Range()
        if weight.within:
            valid = self.expect(lambda x, _: as_range(x, initialiser), weight.within, scope, "")
        role = "param" if weight.trainable else "state"
        argument = p.Argument(name, role, Type(shape), initialiser, valid)
        node = self._build(scope, weight.name.span, self.ledger.declare, argument)
        scope.values[weight.name.text] = self.ledger.current(node)
        if not weight.trainable:
            scope.states[weight.name.text] = node

    def _update(self, update: s.Next, scope: Scope) -> None:
        name = update.name.text
        owner = next(outer for outer in scope.chain() if name in outer.states)
        state, place = owner.states[name], self._place(owner, "update state")
        if not self._is_training(place):
            return
        if (place, state) in self._updated:
            help = "combine them: the name keeps its old value until the block ends"
            raise Mistake(f"`{name}` has a `next` value already", help, update.name.span)
        self._updated.add((place, state))
        with at(Origin(scope.path, scope.visible(update.span))):
            value = self.expect(as_tensor, update.value, scope, f"the next `{name}`")
        if value.type.per_example:
            help = "state is shared: combine the examples with `batch_sum` or `batch_mean`"
            raise Mistake(f"the next `{name}` differs between examples", help, update.value.span)
        if value.type != state.type:
            message = f"the next `{name}` must be {show(state)}, not {show(value)}"
            raise Mistake(message, span=update.value.span)
        self.ledger.updates[state] = value

    def _require(self, require: s.Require, scope: Scope) -> None:
        holds = self.evaluate(require.condition, scope)
        if holds is True:
            return

        def value_of(match: re.Match[str]) -> str:
            holder = scope.holder(match[1])
            return show(holder.values[match[1]]) if holder else match[0]

        text = str(require.message.value) if require.message else "this requirement doesn't hold"
        message, span = re.sub(r"\{(\w+)\}", value_of, text), require.condition.span
        if isinstance(holds, Node):
            where = f"{scope.path}: " if scope.path else ""
            return self.ledger.require(holds, where + message, scope.visible(span))
        as_bool(holds, "a requirement")
        names = list(dict.fromkeys(name.text for name in s.names_in(require.condition)[::-1]))
        help = ", ".join(f"{n} = {show(h.values[n])}" for n in names if (h := scope.holder(n)))
        if scope.entry and scope.in_prelude:  # blame the argument, if just one is involved
            blamed = [scope.entry.arguments[n] for n in names if n in scope.entry.arguments]
            span, help = blamed[0] if len(blamed) == 1 else span, ""
        raise Mistake(message, help and f"here {help}", span)

    # Bookkeeping

    def matcher(self, scope: Scope) -> Matcher:
        return Matcher(scope, self.evaluate)

    def _build(
        self, scope: Scope, span: Span, function: Callable[..., _T], *operands: object
    ) -> _T:
        """Apply a function whose nodes, if it builds any, come from this place in the source."""
        with at(Origin(scope.path, scope.visible(span))):
            result = function(*operands)
        if isinstance(result, Node):
            check_size(result.shape)
            self._operations += 1
            if self._operations > limits.OPERATIONS:
                raise Mistake(f"the net unrolls to more than {limits.OPERATIONS:,} operations")
        elif isinstance(result, tuple):
            self._counted(result)  # pyright: ignore[reportUnknownArgumentType]
        return result  # pyright: ignore[reportUnknownVariableType]

    def _counted(self, items: tuple[Value, ...]) -> tuple[Value, ...]:
        self._spend(weigh(items) // _ELEMENTS_PER_STEP)
        return items

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.STEPS:
            raise Mistake(f"the net takes more than {limits.STEPS:,} steps to unroll")

    def _is_training(self, place: Place) -> bool:
        return self._training and not any(is_under(place.path, path) for path in self._frozen)

    def _place(self, scope: Scope, action: str) -> Place:
        if scope.place is None:
            raise Mistake(f"a const or an initialiser can't {action}", "do that inside the net")
        return scope.place
