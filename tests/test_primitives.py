"""Every primitive, over random shapes and attributes: its derivative, and each target's code.

A new primitive needs one entry in CASES. The outside oracles for meanings are elsewhere.
"""

import inspect
import re
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from support import argument, assert_faithful, draw, graph_of

from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph.errors import TypeMismatch
from netc.graph.node import Primitive, topological
from netc.graph.reverse import cotangents
from netc.graph.types import BOOL, REAL, Index, inverse, sizes
from netc.graph.window import Window
from netc.semantics import denote


class Draws:
    """Random attributes and operands."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.seed, self.count = seed, 0

    def ints(self, count, low, high):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def int(self, low, high):
        return self.ints(1, low, high)[0]

    def shape(self, least=0):
        return self.ints(self.int(least, 3), 1, 5)

    def order(self, rank):
        return tuple(self.rng.permutation(rank).tolist())

    def axes(self, rank):
        return self.order(rank)[: self.int(1, rank)]

    def value(self, shape=None, kind=REAL, shared=False):
        self.count += 1
        shape = self.shape() if shape is None else shape
        return argument(f"s{self.seed}.x{self.count}", shape, kind, shared)

    def either(self, shape):
        return self.value(shape, shared=self.rng.random() < 0.5)

    def pair(self):
        x = self.value()
        return (x, self.either(x.shape))[:: self.rng.choice([1, -1])]

    def window(self):
        rank = self.rng.choice([1, 2, 2, 2, 3])
        size = self.ints(rank, 1, 3 if rank < 3 else 2)
        padding = tuple(self.ints(2, 0, k - 1) for k in size)
        window = Window(size, self.ints(rank, 1, 3), self.ints(rank, 1, 2), padding)
        return window, tuple(reach + self.int(1, 5) for reach in window.reach)

    def conv(self):
        window, space = self.window()
        groups, each, out = self.int(1, 3), self.rng.choice([1, 1, 2, 5]), self.int(1, 3)
        if self.rng.random() < 0.3:  # more padding than the kernel can use
            padding = tuple(self.ints(2, 0, 4) for _ in space)
            window = Window(window.size, window.stride, window.dilation, padding)
        x = self.value((groups * int(each), *space))
        kernel = self.value((groups * out, int(each), *window.size), shared=True)
        conv = p.Conv(window, groups)
        return conv, x, kernel, self.value(conv(x, kernel).shape)


def unary(function, d):
    x = d.value()
    return b.unary(function, x * x + 0.5 if function in ("log", "log1p", "sqrt", "rsqrt") else x)


def binary(function, d):
    x, y = d.pair()
    return b.binary(function, x * x + 0.5 if function == "power" else x, y)


def compare(relation, d):
    shape = d.shape()
    indices = b.compare(relation, d.value(shape, Index(2)), d.value(shape, Index(3)))
    return b.select(indices, p.Convert()(b.compare(relation, d.value(shape), d.either(shape))), 2)


def logic(function, d):
    shape = d.shape()
    return p.Logic(function)(d.value(shape, BOOL), d.value(shape, BOOL))


def select(d):
    x, y = d.pair()
    return b.select(d.value(x.shape, BOOL), x, y)


def leaves(d):
    n = d.int(1, 5)
    table = p.Constant(tuple(d.rng.standard_normal(n).tolist()), (n,))()
    return d.value((n,)) * table + p.Convert()(p.Iota(n)()) / p.BatchSize()()


def broadcast(d):
    shape = d.shape(1)
    axes = tuple(sorted(d.axes(len(shape))))[: d.int(0, 3)]
    return p.Broadcast(shape, axes)(d.either(sizes(shape, axes))) * d.value(shape)


def slice_(d):
    x = d.value(d.shape(1))
    start = tuple(d.int(0, n - 1) for n in x.shape)
    stop = tuple(d.int(first + 1, n) for first, n in zip(start, x.shape, strict=True))
    return p.Slice(start, stop, d.ints(x.rank, 1, 3))(x)


def pad(d):
    x = d.value(d.shape(1))
    return p.Pad(*(d.ints(x.rank, 0, 2) for _ in range(3)), 1.5)(x)


def concat(d):
    x = d.value(d.shape(1))
    axis = d.int(0, x.rank - 1)
    other = d.either((*x.shape[:axis], d.int(1, 3), *x.shape[axis + 1 :]))
    return p.Concat(axis)(x, other, x)


def take(d):
    table = d.either(d.shape(1))
    return p.Take()(table, d.value(d.shape(), Index(table.shape[0])))


def take_fixed(d):
    table = d.value(d.shape(1))
    rows = tuple(map(float, d.ints(4, 0, table.shape[0] - 1)))
    return p.Take()(table, p.Constant(rows, (4,), Index(table.shape[0]))())


def take_adjoint(over_batch, d):
    indices = d.value(d.ints(d.int(0, 2), 1, 4), Index(3))
    return p.TakeAdjoint(4, over_batch)(d.value(indices.shape + d.shape()[:2]), indices)


def along_axes(primitive, d):
    x = d.value(d.shape(1))
    return primitive(d.axes(x.rank))(x)


def dot(over_batch, d):
    paired, contracted = (d.ints(d.int(0, 2), 1, 4) for _ in range(2))
    operands, places = [], []
    for side in range(2):
        shape = paired + contracted + d.ints(d.int(0, 2), 1, 4)
        order = d.order(len(shape))
        make = d.value if over_batch or side == d.seed % 2 else d.either
        operands.append(make(sizes(shape, order)))
        places.append(inverse(order))
    first, second = len(paired), len(paired) + len(contracted)
    axes = tuple(x[first:second] for x in places), tuple(x[:first] for x in places)
    return p.Dot(*axes, over_batch)(*operands)


def conv(d):
    op, x, kernel, _ = d.conv()
    return op(x, kernel)


def conv_input_adjoint(d):
    op, x, kernel, y = d.conv()
    return p.ConvInputAdjoint(op, x.shape[1:])(y, kernel)


def conv_kernel_adjoint(d):
    op, x, _, y = d.conv()
    return p.ConvKernelAdjoint(op)(x, y)


def pool(primitive, d):
    window, space = d.window()
    return primitive(window)(d.value(d.ints(d.int(0, 2), 1, 3) + space))


def pool_adjoint(chosen, d):
    window, space = d.window()
    y = d.value((d.int(1, 3), *window.output(space)))
    choice = [d.value(y.shape, Index(window.taps))] if chosen else []
    return p.PoolAdjoint(window, space)(y, *choice)


CASES = {
    **{name: partial(unary, name) for name in get_args(p.UnaryFunction)},
    **{name: partial(binary, name) for name in get_args(p.BinaryFunction)},
    **{name: partial(compare, name) for name in get_args(p.Relation)},
    **{name: partial(logic, name) for name in ("and", "or", "xor")},
    "select": select,
    "leaves": leaves,
    "stop_gradient": lambda d: (x := d.value()) * p.StopGradient()(x),
    "reshape": lambda d: p.Reshape((*(x := d.value()).shape[::-1], 1))(x),
    "transpose": lambda d: p.Transpose(d.order((x := d.value()).rank))(x),
    "broadcast": broadcast,
    "slice": slice_,
    "pad": pad,
    "reverse": partial(along_axes, p.Reverse),
    "concat": concat,
    "take": take,
    "take at constants": take_fixed,
    "take adjoint": partial(take_adjoint, False),
    "take adjoint over the batch": partial(take_adjoint, True),
    "sum": partial(along_axes, partial(p.Reduce, "sum")),
    "max": partial(along_axes, partial(p.Reduce, "max")),
    "argmax": partial(along_axes, lambda axes: p.ArgMax(axes[0])),
    "batch sum": lambda d: (x := d.value()) * p.BatchSum()(x),
    "replicate": lambda d: p.Replicate()(d.value((3,), shared=True)) * d.value((3,)),
    "dot": partial(dot, False),
    "dot over the batch": partial(dot, True),
    "conv": conv,
    "conv input adjoint": conv_input_adjoint,
    "conv kernel adjoint": conv_kernel_adjoint,
    "sum pool": partial(pool, partial(p.Pool, "sum")),
    "max pool": partial(pool, partial(p.Pool, "max")),
    "pool argmax": partial(pool, p.PoolArgMax),
    "sum pool adjoint": partial(pool_adjoint, False),
    "max pool adjoint": partial(pool_adjoint, True),
}
PRIMITIVES = {
    x for _, x in inspect.getmembers(p, inspect.isclass) if x in Primitive.__subclasses__()
}
DIFFERENTIABLE = [name for name, case in CASES.items() if case(Draws(0)).type.kind == REAL]


def with_cotangents(name, seed):
    """A random instance of a case: its result, a cotangent for that, and those of its operands."""
    d = Draws(seed)
    y = CASES[name](d)
    if y.type.kind != REAL:
        return y, None, {}
    reals = [x for x in graph_of(y).arguments if x.type.kind == REAL]
    dy = d.value(y.shape, shared=not y.type.per_example)
    found = cotangents({y: dy}, reals)
    return y, dy, {x: found[x] for x in reals}


def test_every_primitive_has_a_case():
    used = {type(node.op) for case in CASES.values() for node in topological([case(Draws(0))])}
    assert PRIMITIVES - used == set()


def test_every_primitive_has_a_formula_in_the_docs():
    page = (Path(__file__).parent.parent / "docs" / "primitives.md").read_text("utf-8")
    listed = set(re.findall(r"^\| `(\w+)", page, re.MULTILINE))
    assert {x.__name__ for x in PRIMITIVES} - listed == set()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivative_is_the_complex_step(name):
    for seed in range(25):
        y, dy, found = with_cotangents(name, seed)
        backward = graph_of(y, dy, *found.values())
        arguments = {k: x.astype(float) if x.dtype.kind == "f" else x
                     for k, x in draw(backward, seed=seed).items()}  # fmt: skip
        _, seed_value, *gradients = denote(backward, arguments)
        for x, gradient in zip(found, gradients, strict=True):
            assert found[x].type == x.type
            direction = np.random.default_rng(seed).standard_normal(gradient.shape)
            stepped = arguments | {x.op.name: arguments[x.op.name] + 1e-100j * direction}
            terms = np.imag(denote(graph_of(y), stepped)[0]) * 1e100 * seed_value
            assert abs(terms.sum() - np.vdot(gradient, direction)) <= 1e-12 * np.abs(terms).sum()


@pytest.mark.parametrize(("dtype", "seeds"), [("f32", range(5)), ("f64", range(5, 7))])
@pytest.mark.parametrize("name", CASES)
def test_every_target_computes_the_meaning_and_the_derivative(name, dtype, seeds):
    instances = [with_cotangents(name, seed) for seed in seeds]
    nodes = [node for y, _, found in instances for node in (y, *found.values())]
    assert_faithful(graph_of(*nodes), dtype=dtype)


def test_conv_is_its_formula():
    for seed in range(20):
        op, x, kernel, _ = Draws(seed).conv()
        graph = graph_of(op(x, kernel))
        arguments = draw(graph, batch=1, seed=seed)
        image, weights = arguments[x.op.name][0].astype(float), arguments[kernel.op.name]
        (actual,) = denote(graph, arguments)[0]
        w, each = op.window, kernel.shape[1]
        for out, *position in np.ndindex(actual.shape):
            expected = 0.0
            for channel, *tap in np.ndindex(kernel.shape[1:]):
                axes = zip(position, w.stride, tap, w.dilation, w.padding, strict=True)
                cell = [o * s + k * dilation - low for o, s, k, dilation, (low, _) in axes]
                if all(0 <= i < n for i, n in zip(cell, x.shape[1:], strict=True)):
                    first = out // (kernel.shape[0] // op.groups) * each
                    expected += image[first + channel, *cell] * float(weights[out, channel, *tap])
            assert actual[out, *position] == pytest.approx(expected, abs=1e-12)


X, ROW = argument("x", [2, 3]), argument("row", [3])
WINDOW = Window((3,), (1,), (1,), ((0, 0),))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: X + ROW, r"\[2, 3\] and \[3\] differ"),
        (lambda: p.Reshape((5,))(X), "6 elements"),
        (lambda: p.Transpose((0, 0))(X), "no permutation"),
        (lambda: p.Broadcast((3, 2), (0, 1))(X), "doesn't match"),
        (lambda: p.Slice((0,), (4,), (1,))(ROW), "0:4 is no part"),
        (lambda: p.Concat(0)(X, ROW), "may differ only"),
        (lambda: p.Take()(X, argument("i", [], Index(3))), "expected index<2>"),
        (lambda: p.Constant((3.0,), (), Index(3))(), "out of range"),
        (lambda: p.Reduce("sum", (2,))(X), "lacks one of the axes"),
        (lambda: p.BatchSum()(b.constant(1)), "only a per-example value"),
        (lambda: p.Dot(((0,), (0,)))(X, ROW), "don't match"),
        (lambda: p.Conv(WINDOW)(X, argument("w", [1, 2, 3])), "must be shared"),
        (lambda: p.Conv(WINDOW)(X, argument("w", [1, 5, 3], shared=True)), "has 2 channels"),
        (lambda: p.Pool("max", WINDOW)(argument("x", [2])), "doesn't fit"),
        (lambda: b.unary("exp", argument("m", [2], BOOL)), "takes reals"),
    ],
)
def test_type_rules_refuse(build, message):
    with pytest.raises(TypeMismatch, match=message):
        build()
