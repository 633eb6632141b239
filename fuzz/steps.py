"""The steps that random nets are made of: each writes one expression on the value before it.

A step needn't fit: one that the checker refuses is left out. It must keep values finite, though.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod

from ..graph.types import Shape
from .recipes import Choices


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return self.name


@dataclass
class Context:
    """What a step may use, and what it declares."""

    earlier: Sequence[Value]
    statements: list[str] = field(default_factory=list[str])
    inputs: list[str] = field(default_factory=list[str])

    def param(self, shape: Sequence[int]) -> str:
        name = self._fresh("w")
        self.statements.append(f"param {name}: {list(shape)} = normal(1);")
        return name

    def input(self, shape: Sequence[int], kind: str = "") -> str:
        name = self._fresh("y")
        self.inputs.append(f"{name}: {kind}{list(shape)}")
        return name

    def _fresh(self, letter: str) -> str:
        return letter + "abcd"[len(self.statements) + len(self.inputs)] + str(len(self.earlier))


Step = Callable[[Choices, Value, Context], str]


def _call(block: str, *arguments: object, **named: tuple[object, object]) -> str:
    """Each named argument comes with its default, and is left out if it has that value."""
    chosen = [f"{name} = {x}" for name, (x, default) in named.items() if x != default]
    text = ", ".join([*map(str, arguments), *chosen])
    return f"{block}({text.replace('True', 'true').replace('False', 'false')})"


def _each(c: Choices, count: int, options: Sequence[int]) -> int | list[int]:
    return [c.pick(options) for _ in range(count)] if c.one_in(4) else c.pick(options)


def _partner(c: Choices, x: Value, context: Context) -> str:
    """Another operand for x: an earlier value, a number, a weight or an input."""
    match c.pick(["earlier", "number", "channel", "earlier", "earlier", "weight", "axis", "input"]):
        case "earlier":
            return str(c.pick([y for y in context.earlier if y.shape == x.shape]))
        case "number":
            return c.pick(["2", "0", "1", "0.5", "(-1)", "(-0.3)"])
        case "channel" if x.shape:
            return f"along({context.param(x.shape[:1])}, 0)"
        case "axis" if x.shape:
            axis = c.pick(range(x.rank))
            return f"along({c.pick([context.param, context.input])([x.shape[axis]])}, {axis})"
        case "weight":
            return context.param([1 if c.one_in(3) else n for n in x.shape])
        case _:
            return context.input(x.shape)


# Elementwise

_FUNCTIONS = (
    "relu(#)", "-#", "relu(#)", "relu6(#)", "relu6(#)", "abs(#)", "leaky_relu(#)", "square(#)",
    "clamp(#, -0.5, 0.5)", "tanh(#)", "sigmoid(#)", "gelu(#)", "gelu_tanh(#)", "silu(#)",
    "hard_swish(#)", "hard_sigmoid(#)", "softplus(#)", "erf(#)", "sin(#)", "cos(#)",
    "exp(tanh(#))", "expm1(-abs(#))", "log(# * # + 0.5)", "log1p(# * #)", "sqrt(# * # + 1)",
    "rsqrt(# * # + 1)", "# ** 2", "# ** 3", "(# * # + 1) ** -0.75", "2 ** tanh(#)",
    "# * stop_gradient(#)", "dropout(#, 0.3)", "dropout(#, 0.5, shape = [])", "# / batch_size",
)  # fmt: skip
_OPERATIONS = (
    "# + $", "# * $", "# + $", "# * $", "# - $", "$ - #", "# / ($ * $ + 1)", "$ / (# * # + 1)",
    "maximum(#, $)", "minimum($, #)", "where(# > 0, #, $)", "where(# < $ and # > -1, #, 0.1 * #)",
)  # fmt: skip


def function(c: Choices, x: Value, _: Context) -> str:
    return c.pick(_FUNCTIONS).replace("#", x.name)


def operation(c: Choices, x: Value, context: Context) -> str:
    return c.pick(_OPERATIONS).replace("#", x.name).replace("$", _partner(c, x, context))


def masked(c: Choices, x: Value, context: Context) -> str:
    mask = context.input(x.shape, "bool")
    return c.pick([f"where({mask}, {x}, 0)", f"{x} * real({mask})", f"masked_softmax({x}, {mask})"])


# Windows


def _padding(c: Choices, count: int) -> object:
    pairs = [(c.pick(range(4)), c.pick(range(4))) for _ in range(count)] if c.one_in(4) else None
    return pairs or c.pick(["same", "same", "valid", "symmetric", 1])


def convolution(c: Choices, x: Value, _: Context) -> str:
    channels, space = x.shape[0], x.rank - 1
    groups = c.pick([1, 1, channels, c.divisor(channels)])
    out = c.size() if groups == 1 else groups * c.pick([1, 1, 1, 2, 3])
    return _call(
        "conv_transposed" if c.one_in(5) else "conv",
        x,
        channels if c.one_in(4) else out,
        _each(c, space, [1, 1, 2, 3, 3, 3, 4, 5, 7]),
        stride=(_each(c, space, [1, 1, 1, 2, 2, 3]), 1),
        groups=(groups, 1),
        pad=(_padding(c, space), "same"),
        dilation=(_each(c, space, [1, 1, 1, 1, 2, 3]), 1),
        bias=(c.one_in(2), True),
    )


def convolution_block(c: Choices, x: Value, context: Context) -> str:
    """The commonest neighbours, which rewrites fold and fuse."""
    after = c.pick(["", " |> relu", " |> relu6", " |> silu", " |> relu |> max_pool(2)"])
    return f"{convolution(c, x, context)} |> batch_norm{after}"


def familiar_block(c: Choices, x: Value, _: Context) -> str:
    """A stage of VGG, ResNet or MobileNet: what rewrites are tuned on, at other sizes."""
    width, stride, same = c.pick([4, 8, 16, 24, 48]), c.pick([1, 1, 2]), x.shape[0]
    pad = c.pick(["same", "symmetric"])
    window = f"{c.pick([3, 3, 5])}, {stride}, pad = {pad}"
    stages = c.pick(
        [
            f"conv({width}, {window}) |> relu |> conv({width}, 3) |> relu |> max_pool(2)",
            f"conv({width}, {window}) |> batch_norm |> relu |> conv({same}, 3) |> batch_norm",
            f"conv({width}, 1) |> batch_norm |> relu6 |> conv({width}, {window}, groups = {width})"
            f" |> batch_norm |> relu6 |> conv({same}, 1) |> batch_norm",
        ]
    )
    residual = stride == 1 and "pool" not in stages and c.one_in(2)
    return f"{x} + ({x} |> {stages})" if residual else f"{x} |> {stages}"


def pool(c: Choices, x: Value, _: Context) -> str:
    size = _each(c, x.rank - 1, [2, 2, 3, 3, 1, 4, 5])
    named: dict[str, tuple[object, object]] = {
        "stride": (size if c.one_in(2) else _each(c, x.rank - 1, [1, 2, 2, 3]), size),
        "pad": (c.pick(["valid", "valid", "same", "symmetric"]), "valid"),
        "ceil_mode": (c.one_in(4), False),
    }
    if c.one_in(2):
        return _call("max_pool", x, size, **named, dilation=(c.pick([1, 1, 1, 2]), 1))
    return _call("avg_pool", x, size, **named, count_padding=(c.one_in(2), False))


def resize(c: Choices, x: Value, _: Context) -> str:
    size = [min(c.pick([2 * n, n + 1, n // 2 + 1, 3 * n]), 70) for n in x.shape[1:]]
    return _call(c.pick(["resize_nearest", "resize_bilinear"]), x, size)


# Products


def dense(c: Choices, x: Value, _: Context) -> str:
    return _call("dense", x, x.shape[-1] if c.one_in(3) else c.size(), bias=(c.one_in(2), True))


def einsum(c: Choices, x: Value, context: Context) -> str:
    own = "abcdef"[: x.rank]
    other = [own[axis] for axis in c.axes(x.rank)] + ["z"] * c.one_in(2)
    other = [other[n] for n in c.order(len(other))]
    kept = [
        k for k in dict.fromkeys([*own, *other]) if k not in own or k not in other or c.one_in(3)
    ]
    shape = [x.shape[own.index(k)] if k in own else c.size() for k in other]
    operands = [(own, x.name), ("".join(other), c.pick([context.param, context.input])(shape))]
    (left, a), (right, b) = operands[:: c.pick([1, -1])]
    return f'einsum("{left},{right}->{"".join(kept[n] for n in c.order(len(kept)))}", {a}, {b})'


def gram(c: Choices, x: Value, _: Context) -> str:
    return f'einsum("...ik,...jk->...{c.pick(["ij", "ji", "i"])}", {x}, tanh({x}))'


def attention(c: Choices, x: Value, _: Context) -> str:
    rows, width = prod(x.shape[:-1]), x.shape[-1]
    source = x if x.rank == 2 else f"reshape({x}, {[rows, width]})"
    mask = f"causal_mask({rows})" if c.one_in(2) else "none"
    return _call("attention", source, c.divisor(width), mask=(mask, "none"))


# Sums and norms


def reduction(c: Choices, x: Value, _: Context) -> str:
    block = c.pick(["sum", "mean", "mean", "max", "min"])
    return _call(block, x, c.axes(x.rank), keep=(c.one_in(2), False))


def along_an_axis(c: Choices, x: Value, _: Context) -> str:
    return _call(c.pick(["softmax", "log_softmax", "logsumexp"]), x, c.pick(range(x.rank)))


def norm(c: Choices, x: Value, _: Context) -> str:
    axis, groups = c.pick(range(x.rank)), c.divisor(x.shape[0])
    return c.pick(
        [
            f"affine({x}, {axis})",
            f"batch_norm({x})",
            f"batch_norm({x})",
            f"batch_norm({x}, frozen = true)",
            f"layer_norm({x}, axis = {axis})",
            f"rms_norm({x})",
            f"group_norm({x}, {groups})",
            f"squeeze_excite({x}, 3)",
        ]
    )


def across_the_batch(c: Choices, x: Value, _: Context) -> str:
    return c.pick([f"{x} - batch_mean({x})", f"{x} * tanh(batch_sum({x}))"])


# Rearranging


def transpose(c: Choices, x: Value, _: Context) -> str:
    return _call("transpose", x, c.order(x.rank))


def reshape(c: Choices, x: Value, _: Context) -> str:
    shape = [prod(x.shape)]
    for _axis in range(c.pick([0, 1, 2, 2, 3])):
        size = c.divisor(shape[-1])
        shape[-1:] = [size, shape[-1] // size]
    return _call("reshape", x, shape)


def subscript(c: Choices, x: Value, _: Context) -> str:
    forms = [":", ":", "1:", ":-1", "::2", "1::3", "::-1", "::-2", "0", "-1"]
    return f"{x}[{', '.join(c.pick(forms) for _ in x.shape)}]"


def pad(c: Choices, x: Value, _: Context) -> str:
    widths = [(c.pick(range(3)), c.pick(range(3))) for _ in c.axes(x.rank)]
    return _call("pad", x, widths, value=(c.pick([0, 0, 1.5]), 0))


def concat(c: Choices, x: Value, context: Context) -> str:
    axis = c.pick(range(x.rank))
    rest = x.shape[:axis], x.shape[axis + 1 :]
    fitting = [y for y in context.earlier if (y.shape[:axis], y.shape[axis + 1 :]) == rest]
    other = context.param([*rest[0], c.size(), *rest[1]]) if c.one_in(4) else c.pick(fitting)
    return f"concat([{x}, {other}], {axis})"


def broadcast(c: Choices, x: Value, _: Context) -> str:
    return _call("broadcast", x, [c.size() if n == 1 else n for n in x.shape] or [c.size()])


def take(c: Choices, x: Value, context: Context) -> str:
    axis = c.pick(range(x.rank))
    size = x.shape[axis]
    if c.one_in(2):
        return _call("take", x, context.input([c.size()], f"index<{size}>"), axis)
    return _call("take", x, [c.pick(range(size)) for _ in range(c.pick(range(1, 6)))], axis)


def embedding(c: Choices, x: Value, context: Context) -> str:
    tokens = context.input(x.shape[:-1], f"index<{c.size()}>")
    return f"{x} + embedding({tokens}, {x.shape[-1]})"


def twice(c: Choices, x: Value, context: Context) -> str:
    """One weight, read in two places."""
    name = f"shared{len(context.earlier)}"
    block = c.pick([f"dense({x.shape[-1]})", f"conv({x.shape[0]}, 3)", "batch_norm()"])
    context.statements.append(f"layer {name} = {block};")
    return f"{x} |> {name} |> tanh |> {name}"


_ANY: list[Step] = [function] * 4 + [operation] * 4 + [broadcast, across_the_batch, masked]
_VECTORS: list[Step] = [
    *[dense, reduction, norm, reshape, subscript] * 2,
    *[einsum, einsum, along_an_axis, pad, concat, take, embedding, twice],
]
_IMAGES: list[Step] = [
    *[convolution] * 9,
    *[convolution_block, pool] * 5,
    *[familiar_block] * 3,
    *[transpose, transpose, resize, gram, attention],
]


def steps_for(x: Value) -> list[Step]:
    return _ANY + _VECTORS * (x.rank > 0) + _IMAGES * (x.rank > 1)
