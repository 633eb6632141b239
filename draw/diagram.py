"""A net in inference as boxes, in the order that they run, and the wires between them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..dsl.outline import Step
from ..graph.graph import declaration
from ..graph.node import Node, topological
from ..graph.program import Program
from .folding import Folded, caption, fold

_PAGE = 32  # boxes and frames


@dataclass(frozen=True)
class Frame:
    """An open layer, around its boxes."""

    number: int
    """Which call it is: two calls of an instance have one path."""
    title: str


@dataclass(frozen=True)
class Box:
    kind: Literal["port", "layer", "operation"]
    title: str
    caption: str = ""
    parameters: int = 0
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True)
class Wire:
    """Tensors that go from one box to later ones. Boxes are given by their positions."""

    source: int
    targets: tuple[int, ...]
    shapes: tuple[str, ...]


@dataclass(frozen=True)
class Diagram:
    title: str
    parameters: int
    boxes: tuple[Box, ...]
    wires: tuple[Wire, ...]


def diagram_of(
    program: Program,
    outline: Sequence[Step],
    depth: int | None = None,
    opened: Collection[str] = (),
) -> Diagram:
    """By default, as deep as fits on a page."""
    if depth:
        return _Drawing(program).of(fold(outline, depth, opened))
    depth, best = 1, diagram_of(program, outline, 1, opened)
    while not opened:
        deeper = diagram_of(program, outline, depth := depth + 1)
        frames = {frame for box in deeper.boxes for frame in box.frames}
        if deeper == best or len(deeper.boxes) + len(frames) > _PAGE:
            break
        best = deeper
    return best


class _Drawing:
    """Gives each node that depends on an input to the first box that needs it."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.boxes = [Box("port", declaration(x).name) for x in program.inputs]
        self.owners = {node: i for i, node in enumerate(program.inputs)}
        self.readers: dict[Node, dict[int, None]] = {}
        self.frames: dict[Step, Frame] = {}
        self.params = set(program.params)

    def of(self, steps: Iterable[Folded]) -> Diagram:
        for folded in steps:
            self.add(folded)
        for name, output in self.program.outputs.items():
            self.read([output])
            self.boxes.append(Box("port", name))
        parameters = sum(x.type.size for x in self.params)
        return Diagram(self.program.name, parameters, tuple(self.boxes), self.wires())

    def add(self, folded: Folded) -> None:
        """Work on weights alone gets no box, and nor does a layer that passes its input on."""
        step, own = folded.step, dict[Node, None]()
        reached = topological((x for x in step.outputs if x not in self.owners), self.owners)
        for node in reached:
            if any(x in self.owners or x in own for x in node.operands):
                own[node] = None
        if not own:
            return
        self.read(x for node in own for x in node.operands)
        self.owners |= dict.fromkeys(own, len(self.boxes))
        weights = [x for x in reached if x in self.params]
        frames = tuple(map(self.frame, folded.around))
        self.boxes.append(_box(step, weights, frames))

    def read(self, nodes: Iterable[Node]) -> None:
        """The box that comes next reads these."""
        for node in nodes:
            if node in self.owners:
                self.readers.setdefault(node, {})[len(self.boxes)] = None

    def frame(self, step: Step) -> Frame:
        title = str(step.path) if step.block in ("turn", "") else f"{step.path}: {caption(step)}"
        return self.frames.setdefault(step, Frame(len(self.frames), title))

    def wires(self) -> tuple[Wire, ...]:
        """What goes to the next box is a wire of its own, since it is drawn straight."""
        shapes: dict[tuple[int, tuple[int, ...]], list[str]] = {}
        for node, readers in self.readers.items():
            source = self.owners[node]
            near = tuple(i for i in readers if i == source + 1)
            for targets in filter(None, (near, tuple(readers)[len(near) :])):
                shapes.setdefault((source, targets), []).append(str(node.type))
        return tuple(Wire(*ends, tuple(shapes[ends])) for ends in sorted(shapes))


def _box(step: Step, weights: Sequence[Node], frames: tuple[Frame, ...]) -> Box:
    parameters = sum(x.type.size for x in weights)
    name = (step.path or step.block).rpartition(".")[2]
    unlabelled = step.block in (name, name.rpartition("_")[0])
    if step.built_in and unlabelled and not weights:
        return Box("operation", step.block, frames=frames)
    if step.path is None:  # it has no path to show, so it shows its weights'
        names = [declaration(x).name for x in weights]
        return Box("layer", step.block, ", ".join(names), parameters, frames)
    return Box("layer", step.path, caption(step), parameters, frames)
