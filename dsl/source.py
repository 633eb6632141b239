"""A loaded source, and the `Program` that it gives for inference or for training."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from types import MappingProxyType

from ..graph import primitives as p
from ..graph.errors import NetcError
from ..graph.graph import declaration
from ..graph.node import Node
from ..graph.origin import Origin, Span, at
from ..graph.program import Program
from ..graph.types import BOOL, REAL, Index, Kind, Type
from . import calls, limits
from . import syntax as s
from .consts import overrides, recorded
from .diagnostics import Diagnostic, Mistake, counted, quoting, suggest
from .evaluator import Evaluator
from .modules import PRELUDE_MODULE, Definition, Loader, Module
from .names import check_names
from .scopes import Place, Scope
from .values import Given, Value, as_int, as_shape, describe, show

_NOTHING: Mapping[str, object] = MappingProxyType({})


def load(net: str | Path, consts: Mapping[str, object] = _NOTHING) -> "Source":
    """Read a .net file, or the bundled net of that name, with some of its consts overridden."""
    return _source(lambda loader: loader.load(net), consts)


def loads(text: str, consts: Mapping[str, object] = _NOTHING, name: str = "<text>") -> "Source":
    """Read a source from a string. Its imports start from the working directory."""
    return _source(lambda loader: loader.loads(text, name, Path()), consts)


def _source(read: Callable[[Loader], Module], consts: Mapping[str, object]) -> "Source":
    loader = Loader()
    with quoting(loader.texts):
        module = read(loader)
        for each in loader.modules:
            check_names(each, each.items)
        nets = [item for item in module.items if isinstance(item, s.Net)]
        losses = [item for item in module.items if isinstance(item, s.Loss)]
        if not nets:
            help = "declare one, such as `net model(x: [784]) -> [10] { x |> dense(10) }`"
            raise Diagnostic("this file has no net", Span(module.name, 1, 1, 1, 1), help)
        for word, items in (("net", nets), ("loss", losses)):
            if len(items) > 1:
                message = f"a file has one {word}, and line {items[0].span.line} declares it"
                raise Diagnostic(message, items[1].span, "make the other a `block`")
        loss = losses[0] if losses else None
        return Source(module, nets[0], loss, overrides(module, consts), loader.texts)


@dataclass(frozen=True, eq=False)
class Source:
    module: Module
    net: s.Net
    loss: s.Loss | None
    overrides: Mapping[Definition, Value]
    texts: Mapping[str, str]
    """Of each file, by the name that spans give it."""
    memo: calls.Memo = field(default_factory=calls.Memo, repr=False)
    _programs: dict[tuple[bool, tuple[str, ...]], Program] = field(
        default_factory=dict[tuple[bool, tuple[str, ...]], Program], repr=False
    )

    def elaborate(self, training: bool = False, frozen: Collection[str] = ()) -> Program:
        """Under a path in `frozen`, `training` reads false and so no state changes."""
        key = training, (frozen,) if isinstance(frozen, str) else tuple(frozen)
        if key not in self._programs:
            with quoting(self.texts):
                program = _Assembly(self, *key).program()
                if training:
                    _check_same_weights(self.elaborate(), program)
            self._programs[key] = program
        return self._programs[key]


class _Assembly:
    """Runs the net and its loss, and gathers what they declare."""

    def __init__(self, source: Source, training: bool, frozen: tuple[str, ...]) -> None:
        self.source = source
        self.frozen = frozen
        self.evaluator = Evaluator(source.overrides, training, frozen, source.memo)
        self.ledger = self.evaluator.ledger
        self.scope = Scope(source.module, Place())

    def program(self) -> Program:
        source, ledger = self.source, self.ledger
        consts = recorded(source.module, self.evaluator)
        with self.scope.blaming(source.net.span):
            for parameter in source.net.parameters:
                self.declare(parameter, "input", self.scope)
            outputs = self.outputs()
            layers = tuple(layer for layer in ledger.layers if layer.outputs)
            loss = (
                self.declared_loss(source.loss, outputs)
                if source.loss
                else self.default_loss(outputs)
            )
        known = ledger.paths | {layer.path for layer in layers}
        for path in self.frozen:
            if path not in known:
                help = suggest(path, known) or "`netc check` lists its layers"
                raise NetcError(f"{source.module.name} has no `{path}` to freeze; {help}")
        assert source.net.name
        return Program(
            name=source.net.name.text,
            inputs=ledger.taking("input"),
            params=ledger.taking("param"),
            outputs=outputs,
            state=ledger.taking("state"),
            updates=ledger.updates,
            targets=ledger.taking("target"),
            loss=loss,
            randoms=ledger.taking("random"),
            layers=layers,
            requirements=tuple(ledger.requirements),
            consts=consts,
            frozen=self.frozen,
        )

    def declare(self, parameter: s.Parameter, role: p.Role, scope: Scope) -> None:
        """An input or a target: a per-example tensor whose type is spelled out in full."""
        name, type = parameter.name.text, parameter.type
        if parameter.default or not isinstance(type, s.NamedType) or not (type.shape or type.bound):
            help = "write one like `[3, 32, 32]`, `index<10>` or `bool[16]`; settings are `const`s"
            raise Mistake(
                f"the {role} `{name}` needs a tensor type, and no default", help, parameter.span
            )
        for size in (*(type.shape.elements if type.shape else ()), type.bound):
            size = size.items if isinstance(size, s.Spread) else size
            if isinstance(size, s.Name) and self.evaluator.matcher(scope).is_free(size):
                help = suggest(size.text, self.source.module.consts()) or "make it a `const`"
                raise Mistake(
                    f"the size `{size.text}` of the {role} `{name}` must be known", help, size.span
                )
        kind: Kind = BOOL if type.name.text == "bool" else REAL
        if type.bound:
            kind = Index(bound := self.evaluator.expect(as_int, type.bound, scope, "a bound"))
            if not 0 < bound <= limits.ELEMENTS:
                message = f"an index's bound must be from 1 to {limits.ELEMENTS:,}, not {bound:,}"
                raise Mistake(message, span=type.bound.span)
        shape = (
            self.evaluator.expect(as_shape, type.shape, scope, "the sizes") if type.shape else ()
        )
        scope.values[name] = self.argument(name, role, Type(shape, kind, True), parameter.name.span)

    def argument(self, name: str, role: p.Role, type: Type, span: Span) -> Node:
        with self.scope.blaming(span), at(Origin("", span)):
            return self.ledger.declare(p.Argument(name, role, type))

    def outputs(self) -> dict[str, Node]:
        net, scope = self.source.net, self.scope.inner()
        span = s.last(net.body).span
        value = self.evaluator.evaluate(net.body, scope)
        self.evaluator.matcher(scope).check(net.result, value, "the net's result", span)
        values = value if isinstance(value, tuple) and value else (value,)
        names = [f"output_{i}" for i in range(len(values))] if len(values) > 1 else ["output"]
        if isinstance(net.result, s.TupleType) and len(net.result.fields) == len(values):
            names = [
                f.name.text if f.name else n for f, n in zip(net.result.fields, names, strict=True)
            ]
            if len(set(names)) < len(names):
                raise Mistake("two outputs have the same name", span=net.result.span)
        outputs: dict[str, Node] = {}
        for name, output in zip(names, values, strict=True):
            if not isinstance(output, Node):
                raise Mistake(f"a net gives tensors, not {describe(output)}", span=span)
            with at(output.origin):
                outputs[name] = output if output.type.per_example else p.Replicate()(output)
        return outputs

    def declared_loss(self, loss: s.Loss, outputs: Mapping[str, Node]) -> Node:
        if len(loss.outputs) != len(outputs):
            ours, theirs = counted(len(outputs), "output"), len(loss.outputs)
            message = f"the net has {ours}, but its loss takes {theirs}"
            help = "name the outputs first, and then the targets: `loss(y) against (target: [10])`"
            raise Mistake(message, help, loss.span)
        scope = self.scope.inner(self.loss_place(loss.span))
        given = {
            parameter.name.text: Given(output, parameter.span)
            for parameter, output in zip(loss.outputs, outputs.values(), strict=True)
        }
        calls.bind(self.evaluator, loss.outputs, given, scope, "the loss")
        for target in loss.targets:
            self.declare(target, "target", scope)
        value = self.evaluator.evaluate(loss.body, scope)
        if not isinstance(value, Node) or value.shape or value.type.kind != REAL:
            message = f"a loss is one real number for each example, not {describe(value)}"
            raise Mistake(message, "reduce it with `mean` or `sum`", s.last(loss.body).span)
        return value

    def default_loss(self, outputs: Mapping[str, Node]) -> Node | None:
        """Softmax cross-entropy against class probabilities, for one output of rank 1."""
        logits, *others = outputs.values()
        if others or logits.rank != 1 or logits.type.kind != REAL:
            return None
        span = (self.source.net.result or self.source.net).span
        name = "target"
        while name in self.ledger.arguments:
            name += "_"
        target = self.argument(name, "target", logits.type, span)
        definition = PRELUDE_MODULE.find("cross_entropy")
        assert isinstance(definition, Definition)
        arguments = [Given(logits, span), Given(target, span)]
        scope = self.scope.inner(self.loss_place(span))
        block = self.evaluator.definition(definition)
        loss = calls.call(self.evaluator, block, arguments, span, scope, s.Name(span, "_"))
        assert isinstance(loss, Node)
        return loss

    def loss_place(self, span: Span) -> Place:
        assert self.scope.place
        return self.scope.place.unlabelled("loss", span)


def _check_same_weights(inference: Program, training: Program) -> None:
    """Weights pass from one mode to the other, so both must declare the same ones."""

    def spell(weight: Node | None) -> str:
        return f"`{declaration(weight).name}` {show(weight)}" if weight else "nothing"

    for first, second in ((inference.params, training.params), (inference.state, training.state)):
        for ours, theirs in zip_longest(first, second):
            if spell(ours) != spell(theirs):
                names = {declaration(weight).name for weight in first}
                odd = theirs if theirs and declaration(theirs).name not in names else ours or theirs
                assert odd
                assert odd.origin.span
                raise Diagnostic(
                    f"training declares {spell(theirs)} where inference declares {spell(ours)}",
                    odd.origin.span,
                    "declare weights, and call the blocks that own them, outside `if training`",
                )
