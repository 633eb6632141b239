"""The checks that need no sizes: names are defined, calls fit, and nothing is defined by itself.

They cover all of a file, including blocks that are never called and branches that aren't taken.
"""

from collections import ChainMap
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from ..graph.origin import Span
from . import limits
from . import syntax as s
from .builtins import BUILTINS, CONSTANTS
from .diagnostics import REPORTED, Diagnostic, Mistake, listing, suggest, together
from .modules import Definition, Module, prelude_sources
from .signatures import Signature, signature_of

TYPE_NAMES = ("int", "real", "bool", "string", "initialiser", "index", "list", "tensor")
_NOT_NAMES = {
    "it": "`it` is the value piped into a `for`, an `if` or `{ ... }`, but not into a call",
    "range": "write `0..n`",
    "matmul": "write `a @ b`",
    "pow": "write `a ** b`",
}

# The local names. For a piece of state, the block or loss that may update it.
_Scope = ChainMap[str, s.Syntax | None]


def check_names(module: Module, items: Iterable[s.Item]) -> None:
    checker = _Checker(module)
    uses: dict[str, dict[str, s.Name]] = {}
    for item in items:
        checker.uses = {}
        checker.item(item)
        if isinstance(item, s.Const | s.Block) and item.name:
            uses[item.name.text] = checker.uses
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        cycle: list[str] = error.args[1][::-1]
        help = "there is no recursion: repeat with `for`"
        if len(cycle) == 2 and (cycle[0] in BUILTINS or cycle[0] in prelude_sources()):
            help = f"this file's `{cycle[0]}` hides the prelude's: give it another name"
        message = f"`{cycle[0]}` is defined in terms of itself: {' -> '.join(cycle[:12])}"
        checker.report(message, uses[cycle[0]][cycle[1]].span, help)
    if checker.errors:
        raise together(checker.errors)


class _Checker:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.errors: list[Diagnostic] = []
        self.uses: dict[str, s.Name] = {}
        self._undefined: set[str] = set()
        self._depth = 0
        self._owner: s.Syntax | None = None

    def report(self, message: str, span: Span, help: str) -> None:
        self.errors.append(Diagnostic(message, span, help))
        if len(self.errors) == REPORTED:
            raise together(self.errors)

    def item(self, item: s.Item) -> None:
        scope, self._owner = _Scope(), item
        match item:
            case s.Const():
                self.expression(item.value, scope)
                self.type(item.type, scope)
            case s.Block():
                self.expression(item, scope)
            case s.Loss():
                nets = [net for net in self.module.items if isinstance(net, s.Net)]
                scope.update({x.name.text: None for net in nets for x in net.parameters})
                self.parameters(item.outputs + item.targets, scope)
                self.expression(item.body, scope)
            case s.Import() | s.Version():
                pass

    def descend(self, node: s.Syntax) -> None:
        self._depth += 1
        if self._depth > limits.DEPTH:
            message = f"expressions nest more than {limits.DEPTH} deep"
            raise Diagnostic(message, node.span, "name a part with `let`, or repeat with `for`")

    def expression(self, node: s.Syntax | None, scope: _Scope) -> None:
        if node is None:
            return
        self.descend(node)
        match node:
            case s.Name():
                self.use(node, scope)
            case s.Call():
                self.call(node, scope)
            case s.Attribute(owner=inner) | s.Labelled(value=inner):
                self.expression(inner, scope)
            case s.Is():
                self.expression(node.value, scope)
                self.type(node.type, scope.new_child())
            case s.Pipe():
                self.expression(node.source, scope)
                for stage in node.stages:
                    self.stage(stage, scope)
            case s.For():
                self.loop(node, scope)
            case s.Body():
                inner = scope.new_child()
                for statement in node.statements:
                    self.statement(statement, inner)
                self.expression(node.result, inner)
            case s.Block():
                inner, outer, self._owner = scope.new_child(), self._owner, node
                self.parameters(node.parameters, inner)
                self.expression(node.body, inner)
                self.type(node.result, inner)
                self._owner = outer
            case _:
                for child in node.children():
                    self.expression(child, scope)
        self._depth -= 1

    def use(self, name: s.Name, scope: _Scope) -> None:
        text = name.text
        if text in scope or text in self._undefined:
            return
        if text in self.module.own:
            self.uses.setdefault(text, name)
        elif text not in BUILTINS and text not in CONSTANTS and not self.module.find(text):
            known = [*BUILTINS, *CONSTANTS, "true", "false", "none", *scope, *self.module.names()]
            help = _NOT_NAMES.get(text) or suggest(text, known)
            self._undefined.add(text)
            message = f"`{text}` is not defined"
            self.report(message, name.span, help or "define it with `let`, `const` or `block`")

    def call(self, call: s.Expression, scope: _Scope, piped: bool = False) -> None:
        """`f(a, b)`, or a bare `f` that something is piped into."""
        callee, arguments = s.application(call)
        self.expression(callee, scope)
        if signature := self.signature(callee, scope):
            try:
                signature.assign([s.Argument(call.span, None, call)] * piped + list(arguments))
            except Mistake as error:
                self.report(str(error), error.span or call.span, error.help)
        for argument in arguments:
            self.expression(argument.value, scope)

    def signature(self, callee: s.Expression, scope: _Scope) -> Signature | None:
        """That of a builtin or of a top-level block. Other callees are known only as values."""
        if not isinstance(callee, s.Name) or callee.text in scope:
            return None
        match self.module.find(callee.text):
            case Definition(item=s.Block() as block):
                return signature_of(block)
            case None if callee.text in BUILTINS:
                return BUILTINS[callee.text].signature
            case _:
                return None

    def stage(self, stage: s.Expression, scope: _Scope) -> None:
        if s.is_call(call := s.unlabelled(stage)):
            return self.call(call, scope, piped=True)
        if not any(name.text == "it" for name in s.names_in(stage)):
            help = "a stage is a call, or it uses `it`; `|>` binds loosest, so write `(x |> f) + y`"
            if isinstance(call, s.For):
                help = "each turn is given the last one's value as `it`: `{ it |> relu }`"
            message = "this stage never uses the value that is piped into it"
            return self.report(message, stage.span, help)
        return self.expression(stage, scope.new_child({"it": None}))

    def loop(self, loop: s.For, scope: _Scope) -> None:
        inner = scope.new_child()
        for clause in loop.clauses:
            self.expression(clause.value, inner)
            self.pattern(clause.pattern, inner)
        if loop.carry:
            self.expression(loop.carry.value, scope)
            self.pattern(loop.carry.pattern, inner)
        self.expression(loop.body, inner)

    def statement(self, statement: s.Statement, scope: _Scope) -> None:
        match statement:
            case s.Let():
                self.expression(statement.value, scope)
                self.type(statement.type, scope)
                self.pattern(statement.pattern, scope)
            case s.Layer(call=call):  # its arguments are complete only where it is called
                callee, arguments = s.application(call)
                for part in (callee, *(argument.value for argument in arguments)):
                    self.expression(part, scope)
                scope[statement.name.text] = None
            case s.Weight():
                for part in (statement.shape, statement.initialiser, statement.within):
                    self.expression(part, scope)
                scope[statement.name.text] = None if statement.trainable else self._owner
            case s.Next():
                if scope.get(name := statement.name.text) is not self._owner:
                    help = suggest(name, [other for other in scope if scope[other] is self._owner])
                    message = f"`{name}` is not a `state` of this block"
                    help = help or "only state has a `next` value"
                    self.report(message, statement.name.span, help)
                self.expression(statement.value, scope)
            case s.Require():
                for part in (statement.condition, *statement.shown()):
                    self.expression(part, scope)

    def pattern(self, pattern: s.Pattern, scope: _Scope) -> None:
        self.bind_once(s.names_in(pattern), scope)

    def bind_once(self, names: Iterable[s.Name], scope: _Scope) -> None:
        seen: set[str] = set()
        for name in names:
            if name.text in seen and name.text != "_":
                self.report(f"`{name.text}` is bound twice here", name.span, "rename one of them")
            seen.add(name.text)
            scope[name.text] = None

    def parameters(self, parameters: tuple[s.Parameter, ...], scope: _Scope) -> None:
        """A type or a default sees the parameters before it, and all those that have no default."""
        if len(parameters) > limits.PARAMETERS:
            message = f"a block can have {limits.PARAMETERS:,} parameters"
            raise Diagnostic(message, parameters[limits.PARAMETERS].span, "pass some as a list")
        self.bind_once([parameter.name for parameter in parameters], _Scope())
        scope.update({p.name.text: None for p in parameters if p.default is None})
        for parameter in parameters:
            self.expression(parameter.default, scope)
            if parameter.default is not None and parameter.name.text in scope.maps[0]:
                message = f"`{parameter.name.text}` is already the name of a size"
                self.report(message, parameter.name.span, "rename one of them")
            scope[parameter.name.text] = None
            self.type(parameter.type, scope)

    def type(self, type: s.Type | None, scope: _Scope) -> None:
        if type is None:
            return
        self.descend(type)
        match type:
            case s.NamedType():
                self.named_type(type, scope)
            case s.ListType():
                self.type(type.element, scope)
            case s.TupleType():
                for field in type.fields:
                    self.type(field.type, scope)
            case s.UnionType():
                for option in type.options:
                    self.type(option, scope)
        self._depth -= 1

    def named_type(self, type: s.NamedType, scope: _Scope) -> None:
        name = type.name.text
        if name not in (*TYPE_NAMES, "block", "none"):
            help = suggest(name, TYPE_NAMES) or f"the named types are {listing(TYPE_NAMES)}"
            self.report(f"`{name}` is not a type", type.name.span, help)
        elif (name == "index") != (type.bound is not None):
            self.report("an index, and only an index, has a bound", type.span, "write `index<n>`")
        elif type.shape and name not in ("real", "bool", "index"):
            help = "a tensor is `[c, h, w]`, `bool[t, t]` or `index<n>[t]`"
            self.report(f"a tensor's elements can't be `{name}`", type.name.span, help)
        sizes = type.sizes()
        for size in sizes:
            if isinstance(size, s.Name) and not self.module.has_const(size.text):
                scope.setdefault(size.text, None)
        for size in sizes:
            self.expression(size, scope)
