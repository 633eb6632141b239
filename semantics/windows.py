"""The meaning of convolution and pooling, and of their adjoints.

Both read the same *patches* of their input: patch[tap, o] = x[o·stride + tap·dilation − low].
Each adjoint adds patches back onto the cells that they were read from.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..graph.primitives import Conv
from ..graph.types import Shape
from ..graph.window import Window
from .arrays import Array

_BLOCK = 1 << 16
"""How many elements of patches to lay out at a time, so that they stay in cache."""


def conv(op: Conv, x: Array, kernel: Array) -> Array:
    """y = kernel · patches(x), in each group."""
    x, kernel = _grouped(x, op), _matrices(kernel, op)
    space = op.window.output(x.shape[3:])
    y = np.empty((len(x), *kernel.shape[:2], prod(space)), np.result_type(x, kernel))
    for examples, groups, patches in _patch_matrices(x, op.window):
        np.matmul(kernel[groups], patches, out=y[examples, groups])
    return y.reshape(len(x), -1, *space)


def conv_input_adjoint(op: Conv, space: Shape, y: Array, kernel: Array) -> Array:
    """patches(x) = kernelᵀ · y, in each group."""
    y, kernel = _grouped(y, op), _matrices(kernel, op)
    positions = y.shape[3:]
    channels = kernel.shape[2] // op.window.taps
    x = np.empty((len(y), op.groups, channels, *space), np.result_type(y, kernel))
    for examples, groups in _blocks(len(y), op.groups, kernel.shape[2] * prod(positions)):
        patches = kernel[groups].mT @ _flat(y[examples, groups])
        patches = patches.reshape(*patches.shape[:2], channels, op.window.taps, *positions)
        x[examples, groups] = _add_back(np.moveaxis(patches, 3, 0), op.window, space)
    return x.reshape(len(y), -1, *space)


def conv_kernel_adjoint(op: Conv, x: Array, y: Array) -> Array:
    """kernel = Σ over the examples of y · patches(x)ᵀ, in each group."""
    x, y = _grouped(x, op), _flat(_grouped(y, op))
    columns = x.shape[2] * op.window.taps
    kernel = np.zeros((op.groups, y.shape[2], columns), np.result_type(x, y))
    for examples, groups, patches in _patch_matrices(x, op.window):
        kernel[groups] += (y[examples, groups] @ patches.mT).sum(axis=0)
    return kernel.reshape(1, -1, x.shape[2], *op.window.size)


def taps(x: Array, window: Window, fill: float) -> Iterator[Array]:
    """The patches, one tap at a time in row-major order. Padding holds `fill`."""
    padded = _padded(x, window, fill)
    return (padded[..., *cells] for cells in window.slices(x.shape[-window.rank :]))


def pool_argmax(window: Window, x: Array) -> Array:
    return np.stack(list(taps(np.real(x), window, -np.inf)), axis=-1).argmax(axis=-1)


def pool_adjoint(window: Window, space: Shape, y: Array, choice: Array | None = None) -> Array:
    shares = (y if choice is None else np.where(choice == tap, y, 0) for tap in range(window.taps))
    return _add_back(list(shares), window, space)


def _add_back(patches: Array | list[Array], window: Window, space: Shape) -> Array:
    first = patches[0]
    padded = np.zeros(first.shape[: -window.rank] + window.padded(space), first.dtype)
    for cells, patch in zip(window.slices(space), patches, strict=True):
        padded[..., *cells] += patch
    return padded[..., *_inside(window, space)]


def _patch_matrices(x: Array, window: Window) -> Iterator[tuple[slice, slice, Array]]:
    """[example, group, channel, ..space] to blocks of [example, group, channel × tap, position]."""
    space = tuple(range(3, x.ndim))
    spans = sliding_window_view(_padded(x, window, 0), window.reach, space)  # pyright: ignore[reportArgumentType, reportCallIssue]
    patches = spans[..., *(slice(None, None, step) for step in window.stride + window.dilation)]
    patches = np.moveaxis(patches, space, range(-window.rank, 0))
    for examples, groups in _blocks(len(x), x.shape[1], prod(patches.shape[2:])):
        block = patches[examples, groups]
        yield examples, groups, block.reshape(*block.shape[:2], x.shape[2] * window.taps, -1)


def _padded(x: Array, window: Window, fill: float) -> Array:
    lead, space = x.shape[: -window.rank], x.shape[-window.rank :]
    if window.padded(space) == space:
        return x
    padded = np.full(lead + window.padded(space), fill, x.dtype)
    padded[..., *_inside(window, space)] = x
    return padded


def _inside(window: Window, space: Shape) -> Iterable[slice]:
    return (slice(low, low + n) for (low, _), n in zip(window.padding, space, strict=True))


def _grouped(x: Array, op: Conv) -> Array:
    return x.reshape(len(x), op.groups, -1, *x.shape[2:])


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:3], -1)


def _matrices(kernel: Array, op: Conv) -> Array:
    """[group, output channel, input channel × tap]"""
    return _flat(_grouped(kernel, op))[0]


def _blocks(examples: int, groups: int, each: int) -> Iterator[tuple[slice, slice]]:
    def split(count: int, size: int) -> list[slice]:
        step = max(1, _BLOCK // size)
        return [slice(start, start + step) for start in range(0, count, step)]

    return product(split(examples, groups * each), split(groups, each))
