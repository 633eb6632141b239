"""Writing the source: a chain of layers is a pipe, and a row of equal modules is a loop."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...dsl import format_source
from ...semantics.arrays import Array
from . import names, spelling
from .blocks import Block, Body, Step, blocks_of
from .cautions import cautions
from .names import Namespace
from .spelling import ATOM, KEYWORDS, OPERATORS, PIPE, RESERVED, Expression, literal, type_of
from .terms import Term
from .translate import Translation

_INLINE = 64  # a longer operand gets a name
_NESTED = frozenset({
    "abs", "along", "cos", "erf", "exp", "expm1", "log", "log1p", "real", "rsqrt", "sin", "sqrt",
    "square",
})  # fmt: skip
"""These read best as f(x), unless x is a pipe already."""


@dataclass(frozen=True)
class Written:
    text: str
    weights: dict[str, Array]
    cautions: tuple[str, ...]


def write(translation: Translation, name: str) -> Written:
    *blocks, net = blocks_of(translation, RESERVED)
    settings = {x.name for block in blocks for x in block.parameters.values()}
    top = Namespace(RESERVED | settings)
    name = top.claim(name, "model")
    inputs = [top.claim(x.name, "input") for x in translation.inputs]
    callees = {block: top.claim(block.name, "module") for block in blocks}
    hidden = RESERVED | {*callees.values()}
    writers = {block: _Writer(block, callees, hidden) for block in [*blocks, net]}

    items = [
        writers[x].item(f"block {callees[x]}", ["x"] * len(x.bodies[0].inputs)) for x in blocks
    ]
    outputs = Namespace(KEYWORDS)
    types = [f"{outputs.claim(x, 'output')}: {type_of([term])}" for x, term in translation.outputs]
    result = f"({', '.join(types)})" if types[1:] else type_of(net.bodies[0].results)
    items.append(writers[net].item(f"net {name}", inputs, f" -> {result}"))
    weights, ops = dict[str, Array](), dict[str, str]()
    for path, term in _weighted(net.bodies[0], writers):
        for leaf, array in term.weights.items():
            full = ".".join(filter(None, (*path, leaf)))
            weights[full], ops[full] = array, term.op
    return Written(format_source("\n\n".join(items)), weights, tuple(cautions(weights, ops)))


def _weighted(body: Body, writers: Mapping[Block, "_Writer"]) -> Iterator[tuple[names.Path, Term]]:
    for i, path in writers[body.block].paths.items():
        step = body.steps[i]
        own = _weighted(step.call, writers) if step.call else [((), step.term)]
        yield from (((path, *rest), term) for rest, term in own)


class _Writer:
    """Writes a block from its first body."""

    def __init__(self, block: Block, callees: Mapping[Block, str], hidden: frozenset[str]) -> None:
        self.block, self.body, self.callees = block, block.bodies[0], callees
        self.steps = self.body.steps
        self.variables = Namespace(hidden | {x.name for x in block.parameters.values()})
        # An unlabelled call takes a label too, and weight files keep `optimizer` for training.
        plain = Counter(x.term.op for x in self.steps if not x.call and not x.term.weights)
        taken = {f"{op}_{i}" if i else op for op, count in plain.items() for i in range(count)}
        self.labels = Namespace(KEYWORDS | taken | {"optimizer"})
        self.uses = Counter([*self.body.results, *(x for s in self.steps for x in s.operands)])
        self.values: dict[Term, Expression] = {}
        self.statements: list[str] = []
        self.paths: dict[int, str] = {}
        """By step, the path under which its weights lie."""

    def item(self, head: str, inputs: Sequence[str], result: str = "") -> str:
        parameters: list[str] = []
        alike = zip(*(body.inputs for body in self.block.bodies), strict=True)
        for name, terms in zip(inputs, alike, strict=True):
            self.values[terms[0]] = Expression(self.variables.claim(name))
            parameters.append(f"{self.values[terms[0]].text}: {type_of(terms)}")
        for x in dict.fromkeys(self.block.parameters.values()):
            kinds = {type(value).__name__.replace("float", "real") for value in x.values}
            typed = len(kinds) == 1 and kinds <= {"int", "real", "bool"}
            parameters.append(f"{x.name}: {kinds.pop()}" if typed else x.name)
        i = 0
        while i < len(self.steps):
            turns = self._turns(i)
            term = self.steps[i + turns - 1].term
            self.values[term] = self._loop(i, turns) if turns > 1 else self._step(i)
            if self.uses[term] > 1:
                self._name(term)
            i += turns
        results = self.body.results
        listed = ", ".join(self._operand(x).text for x in results) if results[1:] else None
        last = f"({listed})" if listed else self.values[results[0]].text
        lines = "\n".join([*self.statements, last])
        return f"{head}({', '.join(parameters)}){result} {{\n{lines}\n}}"

    # Operands

    def _name(self, term: Term) -> None:
        if not self.values[term].text.isidentifier():
            name = self.variables.claim("y")
            self.statements.append(f"let {name} = {self.values[term].text};")
            self.values[term] = Expression(name)

    def _operand(self, term: Term) -> Expression:
        if term.number is not None:
            return spelling.number(term.number)
        if call := self.values[term].call:
            self.values[term] = Expression(call)
        if len(self.values[term].text) > _INLINE:
            self._name(term)
        return self.values[term]

    def _piped(self, term: Term, stage: str) -> Expression:
        source = self.values[term]
        return Expression(
            f"{source.text if source.level == PIPE else source.at(ATOM)} |> {stage}", PIPE
        )

    def _settings(self, i: int) -> dict[str, str]:
        parameters = self.block.parameters
        return {
            name: parameters[i, name].name if (i, name) in parameters else literal(value)
            for name, value in self.steps[i].settings.items()
        }

    # Steps

    def _step(self, i: int) -> Expression:
        step, settings = self.steps[i], self._settings(i)
        term, op = step.term, step.term.op
        if step.call:
            callee = self.callees[step.call.block]
            stage = self._call(callee, step, [f"{x} = {value}" for x, value in settings.items()])
            return self._piped(step.operands[0], stage + self._label(i, callee))
        if op in ("param", "state"):
            word = names.parts(term.name)[-1:] or ("weight" if op == "param" else "table",)
            self.paths[i] = name = self.variables.claim(word[0], op)
            start = (
                "normal(0.02);" if op == "param" else "none;  # only the weights have this table"
            )
            shape = f"[..{settings['shape']}]" if settings["shape"][0] != "[" else settings["shape"]
            self.statements.append(f"{op} {name}: {shape} = {start}")
            return Expression(name)
        if op in OPERATORS:
            return spelling.operation(op, [self._operand(x) for x in step.operands])
        source = self.values.get(step.operands[0]) if step.operands else None
        if op == "subscript" and source:
            cells = literal(term.settings["entries"])
            direct = Expression(source.at(ATOM) + cells)
            return self._piped(step.operands[0], f"it{cells}") if source.level < ATOM else direct
        arguments = spelling.arguments(op, settings)
        if source and len(step.operands) == 1 and op not in ("concat", "einsum"):
            label = self._label(i, op) if term.weights else ""
            piped = self._piped(step.operands[0], self._call(op, step, arguments) + label)
            if label or source.level == PIPE:
                return piped
            if op not in _NESTED:
                return replace(piped, call=f"{op}({', '.join([source.text, *arguments])})")
        operands = [self._operand(x).text for x in step.operands]
        if op == "concat":
            operands = [f"[{', '.join(operands)}]"]
        ordered = arguments + operands if op == "einsum" else operands + arguments
        return Expression(f"{op}({', '.join(ordered)})")

    def _call(self, callee: str, step: Step, arguments: Sequence[str]) -> str:
        """As a stage, which has no first argument."""
        given = [*(self._operand(x).text for x in step.operands[1:]), *arguments]
        return f"{callee}({', '.join(given)})" if given else callee

    def _label(self, i: int, callee: str) -> str:
        step = self.steps[i]
        path = step.path if step.path or self.block.name else names.owner(step.term.name)[-3:]
        self.paths[i] = self.labels.claim("_".join(path), callee)
        return f" as {self.paths[i]}"

    # Loops

    def _turns(self, start: int) -> int:
        """How many steps from here call one block as the modules 0, 1, 2..., each on the last."""
        first = self.steps[start]
        if not first.call or first.path[-1:] != ("0",):
            return 1
        turns = 1
        for previous, step in zip(self.steps[start:], self.steps[start + 1 :], strict=False):
            same = step.call and step.call.block is first.call.block
            numbered = step.path == (*first.path[:-1], str(turns))
            chained = step.operands == (previous.term, *first.operands[1:])
            if not (same and numbered and chained and self.uses[previous.term] == 1):
                break
            turns += 1
        return turns

    def _loop(self, start: int, turns: int) -> Expression:
        step = self.steps[start]
        assert step.call
        rows = [self._settings(start + turn) for turn in range(turns)]
        varying = [name for name in rows[0] if len({row[name] for row in rows}) > 1]
        variables = {name: self.variables.claim(name) for name in varying}
        pattern, table = "_", f"0..{turns}"
        if varying:
            pattern = _tuple(list(variables.values()))
            table = literal(tuple(_tuple([row[name] for name in varying]) for row in rows))
        arguments = [f"{name} = {value}" for name, value in (rows[0] | variables).items()]
        stage = self._call(self.callees[step.call.block], step, arguments)
        label = self.labels.claim("_".join(step.path[:-1]), "layers")
        self.paths |= {start + turn: f"{label}.{turn}" for turn in range(turns)}
        loop = f"for {pattern} in {table} {{ it |> {stage} }} as {label}"
        return self._piped(step.operands[0], loop)


def _tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)})" if parts[1:] else parts[0]
