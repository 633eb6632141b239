"""Sums, maxima and softmax along axes."""

from dataclasses import replace
from math import prod

from ....graph.types import Axes
from .. import terms as t
from ..constants import as_tensor
from ..patterns import recognised
from ..terms import Term, require
from ..values import Tensor, Value, reshaped, transposed
from .elementwise import apply, combine
from .layout import sliced
from .site import Site, rule

# What is applied before the reduction, the reduction, and what is applied after it
_REDUCTIONS = {
    "ReduceSum": ("", "sum", ""), "ReduceMean": ("", "mean", ""), "ReduceMax": ("", "max", ""),
    "ReduceMin": ("", "min", ""), "ReduceL1": ("abs", "sum", ""),
    "ReduceL2": ("square", "sum", "sqrt"), "ReduceSumSquare": ("square", "sum", ""),
    "ReduceLogSum": ("", "sum", "log"),
}  # fmt: skip


def reduced(op: str, x: Tensor, axes: Axes) -> Tensor:
    """The axes stay, at size 1."""
    x = x.apart_from(axes)
    term = t.reduction(op, x.term, tuple(map(x.axis, axes)), keep=True)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return Tensor(term, shape, x.batch)


def written_axis(x: Tensor, axis: int) -> int:
    return -1 if x.axis(axis) == x.term.rank - 1 else x.axis(axis)


def _chosen(at: Site) -> Axes:
    every = () if at.get("noop_with_empty_axes", 0) else range(len(at.value(0).shape))
    return at.axes(at.ints(1) or every)


@rule(*_REDUCTIONS)
def reduce(at: Site) -> Value:
    x, (before, op, after) = at.tensor(0), _REDUCTIONS[at.op]
    y = reshaped(reduced(op, apply(x, before) if before else x, _chosen(at)), at.shape)
    y = as_tensor(y)
    y = y.mapped(t.truth(y.term) if x.term.kind == "bool" else recognised(y.term))
    return apply(y, after) if after else y


@rule("ReduceLogSumExp")
def log_sum_exp(at: Site) -> Value:
    x, axes = at.tensor(0), _chosen(at)
    others = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
    kept = tuple(x.shape[axis] for axis in others)
    x = as_tensor(transposed(x.apart_from(axes), others + axes))
    x = as_tensor(reshaped(x, (*kept, prod(x.shape[len(kept) :])))).apart_from([len(kept)])
    term = t.call("logsumexp", x.term, x.term.shape[:-1], axis=-1)
    return reshaped(Tensor(term, kept, x.batch), at.shape)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(at: Site) -> Value:
    x = at.tensor(0)
    return reduced("max" if "Max" in at.op else "mean", x, tuple(range(2, len(x.shape))))


@rule("ArgMax", "ArgMin")
def arg_max(at: Site) -> Value:
    axis, last = at.axis(), at.get("select_last_index", 0)
    x = at.tensor(0).apart_from([axis])
    size = x.shape[axis]
    x = combine("negate", x) if at.op == "ArgMin" else x
    x = as_tensor(sliced(x, {axis: range(size)[::-1]})) if last else x
    settings = {"axis": written_axis(x, axis)}
    share = t.resized(x.term.shape, x.axis(axis))
    term = Term("argmax", (t.real(x.term),), share, "index", (0, size - 1), settings)
    batch = x.batch and replace(x.batch, axis=x.batch.axis - (axis < x.batch.axis))
    y = Tensor(term, t.resized(x.shape, axis), batch)
    return reshaped(combine("-", size - 1, y) if last else y, at.shape)


@rule("Softmax", "LogSoftmax")
def softmax(at: Site) -> Value:
    x, axis = at.tensor(0), at.axis()
    shape = x.shape
    if at.version < 13:  # it ran over all the axes from this one on
        x = as_tensor(reshaped(x, (*shape[:axis], prod(shape[axis:]))))
    x = x.apart_from([axis])
    if at.op == "Softmax":
        return reshaped(apply(x, "softmax", axis=written_axis(x, axis)), shape)
    return reshaped(apply(x, "log_softmax", axis=written_axis(x, axis), precise=True), shape)


@rule("CumSum")
def cumulative_sum(at: Site) -> Value:
    """A window as long as the axis, which slides in from the padding."""
    require(len(at.ints(1)) == 1, "its `axis` is not one number")
    (axis,) = at.axes(at.ints(1))
    x = at.tensor(0).apart_from([axis])
    size, exclusive = x.shape[axis], bool(at["exclusive"])
    pair = (size - 1 + exclusive, 0)[:: -1 if at["reverse"] else 1]
    after = x.term.rank - x.axis(axis) - 1
    ones = (1,) * (after + 1)
    term = t.call(
        "window_sum", x.term, t.resized(x.term.shape, x.axis(axis), size + exclusive),
        size=(size, *ones[1:]), stride=ones, dilation=ones, padding=(pair, *[(0, 0)] * after),
    )  # fmt: skip
    if x.term.bounds:
        term = replace(term, bounds=t.within([0, *(size * n for n in x.term.bounds)]))
    first = int(exclusive and bool(at["reverse"]))
    return x.mapped(t.subscript(term, {x.axis(axis): range(first, first + size)}))
