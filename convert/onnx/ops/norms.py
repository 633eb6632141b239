"""Normalisation. Most are built from their formulas, in which `patterns` finds the layers."""

from math import prod

from ....graph.types import Axes
from .. import terms as t
from ..constants import as_tensor, stored
from ..terms import require
from ..values import Known, Tensor, Value, reshaped
from .elementwise import apply, combine
from .reductions import reduced
from .site import Site, rule
from .windows import Image


def _standardised(x: Tensor, axes: Axes, at: Site) -> Tensor:
    x = x.apart_from(axes)
    own = tuple(map(x.axis, axes))
    written = (-1,) if own == (x.term.rank - 1,) else own
    return apply(x, "standardise", axes=written, eps=at.epsilon)


def _by_channel(y: Value, scale: Value, shift: Value) -> Value:
    shape = (y.shape[1], *(1,) * (len(y.shape) - 2))
    return combine("+", combine("*", y, reshaped(scale, shape)), reshaped(shift, shape))


@rule("BatchNormalization")
def batch_norm(at: Site) -> Value:
    training = at.get("training_mode", 0) or at.outputs > 1
    require(not training, "it uses the batch's statistics: export the model in evaluation mode")
    require(at.get("spatial", 1), "it has statistics for each position")
    image = Image.of(at.tensor(0))
    names = ("scale", "shift", "mean", "variance")
    weights = {name: stored(at.known(i)) for i, name in enumerate(names, 1)}
    fits = all(x.shape == image.term.shape[:1] for x in weights.values())
    require(fits, "its weights are not one for each channel")
    require((weights["variance"] >= 0).all(), "a variance is negative")
    momentum = round(1 - at.real("momentum"), 7)  # ONNX gives the share that is kept
    term = t.call("batch_norm", image.term, eps=at.epsilon, momentum=momentum)
    return image.giving(t.layer(term, at.known(1).name, **weights))


@rule("LayerNormalization")
def layer_norm(at: Site) -> list[Value]:
    x = at.tensor(0)
    axes = tuple(range(at.axis(), len(x.shape)))
    y = combine("*", _standardised(x, axes, at), at.value(1))
    shift = at.optional(2)
    mean = reduced("mean", x, axes)
    variance = reduced("mean", apply(combine("-", x, mean), "square"), axes)
    inverse = apply(combine("+", variance, at.epsilon), "rsqrt")
    return [combine("+", y, shift) if shift else y, mean, inverse]


@rule("RMSNormalization")
def rms_norm(at: Site) -> Value:
    x = at.tensor(0)
    power = reduced("mean", apply(x, "square"), tuple(range(at.axis(), len(x.shape))))
    y = combine("*", x, apply(combine("+", power, at.epsilon), "rsqrt"))
    return combine("*", y, at.value(1))


@rule("InstanceNormalization")
def instance_norm(at: Site) -> Value:
    x, scale, shift = at.tensor(0), at.value(1), at.value(2)
    y = _standardised(x, tuple(range(2, len(x.shape))), at)
    # PyTorch writes a group norm as this op with neutral weights, and then applies its own.
    neutral = all(
        isinstance(w, Known) and (w.array == n).all() for w, n in ((scale, 1), (shift, 0))
    )
    return y if neutral else _by_channel(y, scale, shift)


@rule("GroupNormalization")
def group_norm(at: Site) -> Value:
    x, groups = at.tensor(0), at["num_groups"]
    require(len(x.shape) > 1 and groups > 0, "it has no groups of channels")
    n, channels, *space = at.value(0).shape
    require(channels % groups == 0, f"{channels} channels don't split into {groups} groups")
    rows = as_tensor(reshaped(x, (n, groups, channels // groups * prod(space))))
    y = _standardised(rows, (2,), at)
    if at.version < 21:  # it had weights for each group
        return reshaped(_by_channel(y, at.value(1), at.value(2)), x.shape)
    return _by_channel(reshaped(y, x.shape), at.value(1), at.value(2))


@rule("LpNormalization")
def lp_norm(at: Site) -> Value:
    x, p = at.tensor(0), at["p"]
    require(p in (1, 2), "its `p` is neither 1 nor 2")
    total = reduced("sum", apply(x, "abs" if p == 1 else "square"), (at.axis(),))
    total = combine("where", combine("==", total, 0), 1, total)
    return combine("/", x, total if p == 1 else apply(total, "sqrt"))


@rule("LRN")
def local_response_norm(at: Site) -> Value:
    x, size = at.tensor(0).apart_from([1]), at["size"]
    require(len(x.shape) > 1 and size > 0, "it has no channels to sum over")
    after = x.term.rank - x.axis(1) - 1
    ones, padding = (1,) * after, (((size - 1) // 2, size // 2), *[(0, 0)] * after)
    window = {"size": (size, *ones), "stride": (1, *ones), "dilation": (1, *ones)}
    total = apply(apply(x, "square"), "window_sum", **window, padding=padding)
    base = combine("+", at.real("bias"), combine("*", at.real("alpha") / size, total))
    return combine("/", x, combine("**", base, at.real("beta")))
