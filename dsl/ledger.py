"""All that one elaboration declares along the way: weights, draws, steps and requirements."""

from math import ceil, floor, isfinite

from ..graph import primitives as p
from ..graph.graph import Requirement, declaration
from ..graph.node import Node, topological
from ..graph.origin import Span
from ..graph.types import Shape, Type
from . import syntax as s
from .diagnostics import Mistake, listing, suggest
from .outline import Step
from .values import Part, Value, show, tensors_in

_Lines = dict[Node, tuple[float, float]]  # the slope and the offset, in the batch size


class Ledger:
    def __init__(self) -> None:
        self.arguments: dict[str, Node] = {}
        self.updates: dict[Node, Node] = {}
        self.steps: list[Step] = []
        """Those that are finished, and aren't yet parts of another."""
        self.labels: list[tuple[s.Name, str]] = []
        """The user's own, each with a path that it gave."""
        self.requirements: list[Requirement] = []
        self.paths: set[str] = set()
        self._children: dict[str, set[str]] = {}
        self._draws: dict[str, int] = {}
        self._lines: _Lines = {}

    def taking(self, *roles: p.Role) -> tuple[Node, ...]:
        return tuple(x for x in self.arguments.values() if declaration(x).role in roles)

    def current(self, argument: Node) -> Node:
        """State reads as the latest `next` left it."""
        return self.updates.get(argument, argument)

    def declare(self, argument: p.Argument) -> Node:
        """A weight's name comes up again only when an instance is called again."""
        if (known := self.arguments.get(argument.name)) is None:
            self.arguments[argument.name] = node = argument()
            parent = argument.name
            while parent and parent not in self.paths:
                self.paths.add(parent)
                parent, _, child = parent.rpartition(".")
                self._children.setdefault(parent, set()).add(child)
            return node
        first = declaration(known)
        if first.role != argument.role or argument.role in ("input", "target"):
            message = f"`{argument.name}` is already the name of one of the net's {first.role}s"
            raise Mistake(message, "rename one of them")
        if first.type != argument.type:
            raise Mistake(
                f"`{argument.name}` is {show(known)} from an earlier call, "
                f"but this one needs {list(argument.type.shape)}",
                "every call of a `layer` uses the same weights",
            )
        return known

    def draw(self, name: str, shape: Shape) -> Node:
        """Every draw is an argument of its own, even in a second call of an instance."""
        unique = name
        while unique in self.arguments:
            self._draws[name] = self._draws.get(name, 0) + 1
            unique = f"{name}_{self._draws[name]}"
        return self.declare(p.Argument(unique, "random", Type(shape, per_example=True)))

    def part(self, path: str, name: str) -> Value:
        """The weight, or the layer that holds weights, called `name` under an instance's path."""
        inner = f"{path}.{name}"
        if inner in self.arguments:
            return self.current(self.arguments[inner])
        if inner in self._children:
            return Part(inner)
        if path not in self._children:
            help = "call it first: its input decides the shapes of its weights"
            raise Mistake(f"`{path}` has no weights yet", help)
        known = sorted(self._children[path])
        help = suggest(name, known) or f"it has {listing(known[:12])}"
        raise Mistake(f"`{path}` has no `{name}`", help)

    def begin(self) -> int:
        """A mark from which the steps will be parts of one that is now starting."""
        return len(self.steps)

    def finish(
        self, mark: int, path: str | None, block: str, span: Span, value: Value, built_in: bool
    ) -> None:
        outputs, parts = tensors_in(value), tuple(self.steps[mark:])
        if outputs or parts:
            self.steps[mark:] = [Step(path, block, span, outputs, parts, built_in)]

    def require(self, condition: Node, message: str, span: Span) -> None:
        if (batch := _least_batch(condition, self._lines)) > 1:
            self.requirements.append(Requirement(batch, message, span))


def _least_batch(condition: Node, lines: _Lines) -> int:
    """Solve a condition of the form `slope * batch_size + offset > 0` for the batch size."""
    refusal = Mistake(
        "this condition depends on tensors, so it can't be checked while compiling",
        "besides sizes and consts, it can set a least batch, as in `batch_size * n > 1`",
    )
    if not isinstance(condition.op, p.Compare) or condition.op.relation in ("eq", "ne"):
        raise refusal
    for node in topological(condition.operands, lines):
        match node.op, [lines[x] for x in node.operands]:
            case p.BatchSize(), []:
                lines[node] = 1, 0
            case p.Constant(values=(value,), shape=()), []:
                lines[node] = 0, value
            case p.Binary("add"), [(a, b), (c, d)]:
                lines[node] = a + c, b + d
            case p.Binary("subtract"), [(a, b), (c, d)]:
                lines[node] = a - c, b - d
            case p.Binary("multiply"), [(a, b), (c, d)] if a * c == 0:
                lines[node] = a * d + b * c, b * d
            case _:
                raise refusal
    relation = condition.op.relation
    (a, b), (c, d) = (lines[x] for x in condition.operands[:: 1 if relation[0] == "g" else -1])
    if not a > c or not isfinite(root := (d - b) / (a - c)):
        raise refusal
    return ceil(root) if relation[1] == "e" else floor(root) + 1
