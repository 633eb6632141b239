"""Running a net and its loss, and gathering what they declare into a `Program`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest

from ..graph import primitives as p
from ..graph.errors import NetcError
from ..graph.graph import declaration
from ..graph.node import Node
from ..graph.origin import Origin, Span, at
from ..graph.program import Program
from ..graph.types import BOOL, REAL, Index, Kind, Type
from . import calls, limits
from . import syntax as s
from .consts import recorded
from .diagnostics import Diagnostic, Mistake, counted, suggest
from .evaluator import Evaluator
from .ledger import Ledger
from .modules import PRELUDE_MODULE, Definition, Module
from .outline import Step, layers_in
from .scopes import Place, Scope
from .values import Given, as_int, as_shape, describe, show

_ONE_EXAMPLE = "make it a `const`; if it is the batch, leave it out, as the compiler adds that"


@dataclass(frozen=True)
class Elaboration:
    program: Program
    outline: tuple[Step, ...]
    """Of the net, without its loss."""
    ledger: Ledger


def assemble(evaluator: Evaluator, module: Module, net: s.Net, loss: s.Loss | None) -> Elaboration:
    return _Assembly(evaluator, module, net).run(loss)


class _Assembly:
    def __init__(self, evaluator: Evaluator, module: Module, net: s.Net) -> None:
        self.evaluator = evaluator
        self.module = module
        self.net = net
        self.ledger = evaluator.ledger
        self.scope = Scope(module, Place())

    def run(self, declared: s.Loss | None) -> Elaboration:
        ledger, frozen = self.ledger, self.evaluator.frozen
        consts = recorded(self.module, self.evaluator)
        with self.scope.blaming(self.net.span):
            for parameter in self.net.parameters:
                self.declare(parameter, "input", self.scope)
            outputs = self.outputs()
            outline = tuple(ledger.steps)
            loss = self.declared_loss(declared, outputs) if declared else self.default_loss(outputs)
        layers = tuple(layers_in(outline))
        known = ledger.paths | {layer.path for layer in layers}
        for path in frozen:
            if path not in known:
                help = suggest(path, known) or "`netc check` lists its layers"
                raise NetcError(f"{self.module.name} has no `{path}` to freeze; {help}")
        assert self.net.name
        program = Program(
            name=self.net.name.text,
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
            frozen=frozen,
        )
        return Elaboration(program, outline, ledger)

    def declare(self, parameter: s.Parameter, role: p.Role, scope: Scope) -> None:
        """An input or a target: a per-example tensor whose type is spelled out in full."""
        name, type = parameter.name.text, parameter.type
        if parameter.default or not isinstance(type, s.NamedType) or not (type.shape or type.bound):
            help = "write one like `[3, 32, 32]`, `index<10>` or `bool[16]`; settings are `const`s"
            raise Mistake(
                f"the {role} `{name}` needs a tensor type, and no default", help, parameter.span
            )
        for size in type.sizes():
            if isinstance(size, s.Name) and self.evaluator.matcher(scope).is_free(size):
                help = suggest(size.text, self.module.consts()) or _ONE_EXAMPLE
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
        net, scope = self.net, self.scope.inner()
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
                help = "end it with a tensor, or a flat list of them"
                raise Mistake(f"a net gives tensors, not {describe(output)}", help, span)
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
        """Softmax cross-entropy against class probabilities, for one vector of logits.

        Over a single class it would be 0 whatever the weights, so that gets no default. Nor do
        probabilities, which it would put through a second softmax.
        """
        logits, *others = outputs.values()
        if others or logits.rank != 1 or logits.shape == (1,) or logits.type.kind != REAL:
            return None
        if _is_softmax(logits):
            return None
        span = (self.net.result or self.net).span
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


def check_same_weights(inference: Program, training: Program) -> None:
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


def _is_softmax(y: Node) -> bool:
    """Whether y is e / Σe, for an exponential e."""
    if y.op != p.Binary("divide") or y.operands[0].op != p.Unary("exp"):
        return False
    exponential, total = y.operands
    while isinstance(total.op, p.Broadcast | p.Reshape):
        total = total.operands[0]
    return isinstance(total.op, p.Reduce) and total.operands == (exponential,)
