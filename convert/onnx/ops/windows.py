"""Convolution and pooling."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....graph.types import Shape
from ....graph.window import Window
from .. import terms as t
from ..constants import stored
from ..terms import Setting, Term, require
from ..values import Place, Tensor, Value
from .site import Site, rule

_Pads = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Image:
    """ONNX's [n, c, ..space] as the prelude's [c, ..space].

    Where one example has several of the n, as with a video's frames, they become a first spatial
    axis, along which a window has size 1.
    """

    term: Term
    n: int
    batch: Place | None
    framed: bool

    @staticmethod
    def of(x: Tensor) -> Image:
        require(len(x.shape) > 1, "it has no channels")
        x = x.apart_from(range(1, len(x.shape)))
        batch = x.batch or (Place(0, 1) if x.shape[0] == 1 else None)
        if batch and batch.alone(x.shape):
            return Image(t.reshape(x.term, x.shape[1:]), x.shape[0], batch, framed=False)
        return Image(_swapped(x.term), x.shape[0], batch, framed=True)

    def giving(self, y: Term) -> Tensor:
        if self.framed:
            return Tensor(_swapped(y), (self.n, y.shape[0], *y.shape[2:]), self.batch)
        return Tensor(y, (self.n, *y.shape), self.batch)

    def window(self, window: Window) -> Window:
        if not self.framed:
            return window
        size, stride, dilation = ((1, *x) for x in (window.size, window.stride, window.dilation))
        return Window(size, stride, dilation, ((0, 0), *window.padding))


def _swapped(x: Term) -> Term:
    return t.transpose(x, (1, 0, *range(2, x.rank)))


def _window(at: Site, size: Shape, space: Shape) -> Window:
    """`space` is what the window slides over: the input, or a transposed convolution's output."""
    rank, mode = len(size), at["auto_pad"]
    require(len(space) == rank, f"a window of {list(size)} can't slide over {list(space)}")
    require(tuple(at.get("kernel_shape", size)) == size, "its `kernel_shape` is not its kernel's")
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "its `auto_pad` is unknown")
    pads = at.get("pads", [0] * 2 * rank)
    require(len(pads) == 2 * rank, "its `pads` are not two for each axis")
    require(mode == "NOTSET" or not any(pads), "it has both `pads` and `auto_pad`")
    stride, dilation = (tuple(at.get(name, [1] * rank)) for name in ("strides", "dilations"))
    window = Window(size, stride, dilation, tuple(zip(pads[:rank], pads[rank:], strict=True)))
    if mode.startswith("SAME"):
        return replace(window, padding=_same(window, space, upper=mode == "SAME_UPPER"))
    return window


def _halves(total: int, upper: bool) -> tuple[int, int]:
    return (total // 2, total - total // 2) if upper else (total - total // 2, total // 2)


def _same(window: Window, space: Shape, upper: bool = True) -> _Pads:
    axes = zip(space, window.reach, window.stride, strict=True)
    return tuple(_halves(max(0, reach - 1 - (n - 1) % s), upper) for n, reach, s in axes)


def _short(values: tuple[Setting, ...]) -> Setting:
    return values[0] if len(set(values)) == 1 and isinstance(values[0], int) else values


def _spelled(pads: _Pads) -> Setting:
    if not any(map(any, pads)):
        return "valid"
    return _short(tuple(low if low == high else (low, high) for low, high in pads))


def _pad(window: Window, space: Shape) -> Setting:
    """In the prelude's words, where it has one for this padding."""
    if not any(map(any, window.padding)):
        return "valid"
    if window.padding == tuple(((reach - 1) // 2,) * 2 for reach in window.reach):
        return "symmetric"
    return "same" if window.padding == _same(window, space) else _spelled(window.padding)


def _kernel(at: Site, image: Image, term: Term) -> Tensor:
    kernel, channels = at.known(1), term.shape[0]
    weights = {"weight": stored(kernel)[:, :, None] if image.framed else stored(kernel)}
    if at.optional(2):
        weights["bias"] = stored(at.known(2))
        require(weights["bias"].shape == (channels,), "its bias is not one for each channel")
    term = replace(term, settings={**term.settings, "bias": "bias" in weights})
    return image.giving(t.layer(term, kernel.name, **weights))


@rule("Conv")
def conv(at: Site) -> Value:
    x, kernel, groups = at.tensor(0), at.known(1), at["group"]
    image = Image.of(x)
    window = image.window(_window(at, kernel.shape[2:], x.shape[2:]))
    (channels, *space), out = image.term.shape, kernel.shape[0]
    fits = groups > 0 and channels == kernel.shape[1] * groups and out % groups == 0
    require(fits, f"a kernel {list(kernel.shape)} doesn't fit {channels} channels")
    pointwise = window.taps == 1 and not any(map(any, window.padding))
    term = t.call(
        {1: "conv1d", 2: "conv2d"}.get(window.rank, "conv"),
        image.term,
        (out, *window.output(tuple(space))),
        out=out,
        k=_short(window.size),
        stride=_short(window.stride),
        groups=groups,
        pad="same" if pointwise else _pad(window, tuple(space)),
        dilation=_short(window.dilation),
    )
    return _kernel(at, image, term)


@rule("ConvTranspose")
def conv_transposed(at: Site) -> Value:
    x, kernel, groups, mode = at.tensor(0), at.known(1), at["group"], at["auto_pad"]
    image, space = Image.of(x), x.shape[2:]
    fits = groups > 0 and x.shape[1] == kernel.shape[0] and x.shape[1] % groups == 0
    require(fits, f"a kernel {list(kernel.shape)} doesn't fit {x.shape[1]} channels")
    window = _window(at, kernel.shape[2:], space)
    extras, wanted = at.get("output_padding", [0] * window.rank), at.get("output_shape", None)
    if mode.startswith("SAME"):
        wanted = wanted or [n * s for n, s in zip(space, window.stride, strict=True)]
    require(len(extras) == len(wanted or extras) == window.rank, "its lists differ in length")
    axes = zip(space, window.stride, window.reach, strict=True)
    full = [(n - 1) * s + reach for n, s, reach in axes]
    pads = window.padding
    if wanted:
        totals = [n + extra - want for n, extra, want in zip(full, extras, wanted, strict=True)]
        settled = at.version >= 11 or all(total % 2 == 0 for total in totals)
        require(settled, "opsets before 11 disagree on which end has the odd cell of padding")
        require(min(totals) >= 0, "its `output_shape` asks for negative padding")
        pads = tuple(_halves(total, mode == "SAME_UPPER") for total in totals)
    sizes = [n + extra - sum(pad) for n, extra, pad in zip(full, extras, pads, strict=True)]
    inside = all(0 <= extra < s for extra, s in zip(extras, window.stride, strict=True))
    require(inside and min(sizes) > 0, "its `output_padding` is not less than its stride")
    window, frames = (
        image.window(replace(window, padding=pads)),
        image.term.shape[1 : 1 + image.framed],
    )
    term = t.call(
        "conv_transposed",
        image.term,
        (kernel.shape[1] * groups, *frames, *sizes),
        out=kernel.shape[1] * groups,
        k=_short(window.size),
        stride=_short(window.stride),
        groups=groups,
        pad=_spelled(window.padding),
        dilation=_short(window.dilation),
        extra=_short((0,) * image.framed + tuple(extras)),
    )
    return _kernel(at, image, term)


@rule("MaxPool", "AveragePool")
def pool(at: Site) -> Value:
    x = at.tensor(0)
    image = Image.of(x)
    window = image.window(_window(at, tuple(at["kernel_shape"]), x.shape[2:]))
    space = image.term.shape[1:]
    reaching = all(
        max(pad) < reach for pad, reach in zip(window.padding, window.reach, strict=True)
    )
    require(reaching, "a window would see only padding")
    if at["auto_pad"].startswith("SAME"):
        axes = zip(space, window.size, window.stride, window.dilation, strict=True)
        settled = all(k > (n - 1) % s and d == 1 for n, k, s, d in axes)
        require(settled, "runtimes disagree on its `auto_pad`, with this dilation or stride")
    ceil_mode = bool(at.get("ceil_mode", 0)) and at["auto_pad"] == "NOTSET"
    settings: dict[str, Setting] = {
        "k": _short(window.size), "stride": _short(window.stride), "pad": _pad(window, space),
        "dilation": _short(window.dilation),
    }  # fmt: skip
    full = _ceiled(window, space) if ceil_mode else window
    if at.op == "AveragePool":
        settled = full == window or not at["count_include_pad"]
        require(settled, "runtimes disagree on whether it counts the cells that `ceil_mode` adds")
        padded = any(map(any, window.padding))
        settings["count_padding"] = padded and bool(at["count_include_pad"])
    shape = (image.term.shape[0], *full.output(space))
    name = "max_pool" if at.op == "MaxPool" else "avg_pool"
    term = t.call(name, image.term, shape, **settings, ceil_mode=ceil_mode)
    return image.giving(replace(term, bounds=x.term.bounds) if at.op == "MaxPool" else term)


def _ceiled(window: Window, space: Shape) -> Window:
    """With room for a last, partial window, unless it would start in the padding."""
    pads: list[tuple[int, int]] = []
    for n, (low, high), reach, s in zip(
        space, window.padding, window.reach, window.stride, strict=True
    ):
        over = (reach - low - n - high) % s
        pads.append((low, high + over if high + over < reach else high))
    return replace(window, padding=tuple(pads))
