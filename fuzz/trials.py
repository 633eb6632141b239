"""From a recipe to a trial: the source of a net, and the settings to verify it under."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ..api.net import loads
from ..graph.cost import multiply_adds
from ..graph.errors import NetcError
from ..graph.modes import Mode
from ..graph.node import topological
from ..graph.optimizers import Optimizer
from ..graph.options import DType
from ..graph.program import Program
from ..graph.types import Shape
from .recipes import Choices, Recipe
from .steps import Context, Value, steps_for

MOST_CELLS = 1 << 17
"""In any one value, for the whole batch."""
MOST_MULTIPLY_ADDS = 1 << 24
_BATCHES = (1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 17, 33, 67, 257, 515, 2051)
"""The large ones reach the loop over tiles and its remainder, since a small net's tile is large."""
_DTYPES: tuple[DType, ...] = ("f32", "f32", "f32", "f32", "f32", "f32", "f64", "bf16")
_OPTIMIZERS = (
    Optimizer(),
    Optimizer(lr=0.5, weight_decay=0.1),
    Optimizer("momentum"),
    Optimizer("momentum", nesterov=True, clip=1.0),
    Optimizer("adamw", weight_decay=0.1),
)


@dataclass(frozen=True)
class Trial:
    source: str
    mode: Mode
    batch: int
    dtype: DType
    optimizer: Optimizer


@dataclass(frozen=True)
class _Draft:
    inputs: tuple[str, ...]
    statements: tuple[str, ...]
    values: tuple[Value, ...]

    def source(self, result: str) -> str:
        body = "".join(f"    {line}\n" for line in (*self.statements, result))
        return f"net fuzzed({', '.join(self.inputs)}) {{\n{body}}}\n"


def cook(recipe: Recipe, mode: Mode) -> tuple[Trial, Recipe]:
    """The trial, and the recipe without the bytes that made no difference."""
    settings, start, ending, *steps = map(Choices, recipe)
    shape = _input_shape(start)
    draft = _Draft((f"x0: {list(shape)}",), (), (Value("x0", shape),))
    taken: list[Choices] = []
    for choices in steps:
        x, context = draft.values[-1], Context(draft.values)
        if choices.one_in(8):  # a branch
            x = choices.pick(draft.values)
        expression = choices.pick(steps_for(x))(choices, x, context)
        if longer := _extended(draft, expression, context):
            draft, taken = longer, [*taken, choices]

    source = _finished(draft, ending, mode)
    program = loads(source).program(training=True)
    least = max((x.batch for x in program.requirements), default=1)
    trial = Trial(
        source,
        mode,
        batch=max(least, min(settings.pick(_BATCHES), _room(program))),
        dtype=settings.pick(_DTYPES),
        optimizer=settings.pick(_OPTIMIZERS) if mode == "train" else Optimizer(),
    )
    return trial, tuple(x.used for x in (settings, start, ending, *taken))


def _input_shape(c: Choices) -> Shape:
    shape = [c.size() for _ in range(c.pick([1, 2, 2, 3, 3, 3, 3, 3, 3, 4]))]
    if len(shape) > 2 and c.one_in(3):
        shape[-1] = shape[-2]
    while prod(shape) > MOST_CELLS // 2:
        shape[shape.index(max(shape))] //= 3
    return tuple(shape)


def _extended(draft: _Draft, expression: str, context: Context) -> _Draft | None:
    """The draft with one more value, if the checker takes it and it isn't too much work."""
    name = f"x{len(draft.values)}"
    statements = (*draft.statements, *context.statements, f"let {name} = {expression};")
    longer = _Draft((*draft.inputs, *context.inputs), statements, draft.values)
    try:
        program = loads(longer.source(name)).program(training=True)
    except NetcError:
        return None
    (output,) = program.outputs.values()
    if _room(program) < 2 or output.rank > 5:
        return None
    return _Draft(longer.inputs, statements, (*draft.values, Value(name, output.shape)))


def _room(program: Program) -> int:
    """How many examples the limits allow."""
    nodes = topological(program.outputs.values())
    if any(x.type.size > MOST_CELLS for x in nodes):
        return 0
    widest = max(x.type.size for x in nodes if x.type.per_example)
    return min(MOST_CELLS // widest, MOST_MULTIPLY_ADDS // (1 + sum(map(multiply_adds, nodes))))


def _finished(draft: _Draft, c: Choices, mode: Mode) -> str:
    """The last value is an output, and so is any other that nothing reads."""
    read = " ".join(line.partition("=")[2] for line in draft.statements)
    outputs = [x for x in draft.values[1:-1] if x.name not in read] + [draft.values[-1]]
    results = [x.name for x in outputs]
    if mode == "infer":
        return draft.source(_tuple(results))
    if not loads(draft.source(_tuple(results))).program(training=True).params or c.one_in(2):
        # A weight on the input sends a cotangent back through every step.
        gain = f"param gain: {list(draft.values[0].shape)} = 1;", "let x0 = x0 * gain;"
        draft = _Draft(draft.inputs, (*gain, *draft.statements), draft.values)
    terms = [_loss(c, f"out{n}", f"target{n}", x.shape) for n, x in enumerate(outputs)]
    names = ", ".join(f"out{n}" for n in range(len(outputs)))
    targets, formula = ", ".join(x for x, _ in terms), " + ".join(x for _, x in terms)
    loss = f"loss({names}) against ({targets}) {{\n    {formula}\n}}\n"
    return f"{draft.source(_tuple(results))}\n{loss}"


def _tuple(names: Sequence[str]) -> str:
    return f"({', '.join(names)})" if names[1:] else names[0]


def _loss(c: Choices, output: str, target: str, shape: Shape) -> tuple[str, str]:
    """A target's declaration, and a term of the loss."""
    reals = f"{target}: {list(shape)}"
    options = [
        (reals, f"sum({output} * {target})"),
        (reals, f"mean_squared_error({output}, {target})"),
        (reals, f"binary_cross_entropy({output}, {target})"),
    ]
    if shape[-1:] > (1,):
        classes = f"{target}: index<{shape[-1]}>{list(shape[:-1])}"
        options += [(x, f"cross_entropy({output}, {target})") for x in (reals, classes)]
    return c.pick(options)
