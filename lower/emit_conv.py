"""Convolution and its two adjoints, each as one `stablehlo.convolution`.

No padding is ever negative, since XLA:CPU can compute garbage from that: what would be cropped
from the operand is cropped from the result.
"""

from dataclasses import replace

from ..graph import primitives as p
from ..graph.node import Primitive
from ..graph.types import Axes, Shape, inverse, sizes
from ..graph.window import Window
from . import hlo
from .hlo import Arithmetic, Value
from .primitives import ChannelsLast, Convolution, ExchangedKernelAdjoint, conv_of


def convolution(primitive: Primitive, a: Value, b: Value, arithmetic: Arithmetic) -> Value:
    """Images come with a batch axis."""
    op = primitive.op if isinstance(primitive, ChannelsLast) else primitive
    assert isinstance(op, Convolution)
    conv = conv_of(op)
    rank = conv.window.rank
    # Where [batch, channels, ..space] lie in an image, and [out, in, ..window] in a kernel.
    image = kernel = tuple(range(rank + 2))
    if isinstance(primitive, ChannelsLast):
        image, kernel = (0, rank + 1, *range(1, rank + 1)), (rank + 1, rank, *range(rank))
    match op:
        case p.Conv(window, groups):
            return hlo.convolution(
                a, b, (image, kernel, image), window, arithmetic, feature_groups=groups
            )
        case p.ConvInputAdjoint(_, space):
            return _input_adjoint(conv, space, a, b, image, kernel, arithmetic)
        case p.ConvKernelAdjoint():
            exchange = isinstance(primitive, ExchangedKernelAdjoint)
            return _kernel_adjoint(conv, a, b, image, kernel, arithmetic, exchange)


def _input_adjoint(
    conv: p.Conv,
    space: Shape,
    y: Value,
    weights: Value,
    image: Axes,
    kernel: Axes,
    arithmetic: Arithmetic,
) -> Value:
    """Spread y out by the stride, and correlate it with the reversed kernel, in for out."""
    window, groups = conv.window, conv.groups
    if groups > 1:  # [g·out, in, ..] becomes [out, g·in, ..]
        out, each, *size = sizes(hlo.shape_of(weights), kernel)
        weights = hlo.reshape(hlo.transpose(weights, kernel), (groups, out // groups, each, *size))
        weights = hlo.transpose(weights, (1, 0, *range(2, window.rank + 3)))
        weights = hlo.reshape(weights, (out // groups, groups * each, *size))
        weights = hlo.transpose(weights, inverse(kernel))

    padding: list[tuple[int, int]] = []
    start: list[int] = []
    axes = zip(
        space, window.output(space), window.stride, window.reach, window.padding, strict=True
    )
    for cells, outputs, stride, reach, (low, _) in axes:
        before, after = reach - 1 - low, cells + low - (outputs - 1) * stride - 1
        padding.append((max(before, 0), max(after, 0)))
        start.append(max(-before, 0))
    x = hlo.convolution(
        y,
        hlo.reverse(weights, kernel[2:]),
        (image, _exchanged(kernel), image),
        replace(window, stride=(1,) * window.rank, padding=tuple(padding)),
        arithmetic,
        spread=window.stride,
        feature_groups=groups,
    )
    return _cropped(x, image[2:], tuple(start), space)


def _kernel_adjoint(
    conv: p.Conv,
    x: Value,
    y: Value,
    image: Axes,
    kernel: Axes,
    arithmetic: Arithmetic,
    exchange: bool,
) -> Value:
    """Correlate x with y, the batch in place of the channels and the stride for the dilation."""
    window = conv.window
    space, outputs = (sizes(hlo.shape_of(each), image[2:]) for each in (x, y))
    axes = zip(space, outputs, window.stride, window.reach, window.padding, strict=True)
    padding = tuple(
        (low, max((count - 1) * stride + reach - cells - low, 0))
        for cells, count, stride, reach, (low, _) in axes
    )
    sliding = Window(outputs, window.dilation, window.stride, padding)
    layouts = _exchanged(image), _exchanged(image), _exchanged(kernel)
    if exchange:
        x, y = _moved(x, layouts[0], image), _moved(y, layouts[1], kernel)
        weights = hlo.convolution(
            x, y, (image, kernel, image), sliding, arithmetic, batch_groups=conv.groups
        )
        weights = _moved(weights, image, layouts[2])
    else:
        weights = hlo.convolution(x, y, layouts, sliding, arithmetic, batch_groups=conv.groups)
    return _cropped(weights, kernel[2:], (0,) * window.rank, window.size)


def _exchanged(layout: Axes) -> Axes:
    return (layout[1], layout[0], *layout[2:])


def _moved(x: Value, source: Axes, destination: Axes) -> Value:
    return hlo.transpose(x, sizes(source, inverse(destination)))


def _cropped(x: Value, axes: Axes, start: Shape, size: Shape) -> Value:
    stop = list(hlo.shape_of(x))
    first = [0] * len(stop)
    for axis, offset, cells in zip(axes, start, size, strict=True):
        first[axis], stop[axis] = offset, offset + cells
    return hlo.strided_slice(x, tuple(first), tuple(stop), (1,) * len(stop))
