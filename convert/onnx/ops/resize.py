"""Resizing, one axis at a time. Coordinates are exact fractions, so that ties are real ties."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor, prod

import numpy as np

from ....semantics.arrays import Array
from .. import terms as t
from ..constants import as_tensor
from ..terms import Refusal, require
from ..values import Known, Tensor, Value, transposed
from .folding import CELLS
from .products import product
from .site import Site, rule
from .windows import Image

_HALF = Fraction(1, 2)
_SLACK = Fraction(1, 2**22)  # for a runtime that works out coordinates in float32
_LONGEST = 10_000
_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda x: ceil(x - _HALF),
    "round_prefer_ceil": lambda x: floor(x + _HALF),
}


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: Fraction

    def sources(self, mode: str) -> list[Fraction]:
        """Where each new cell lies among the old ones."""
        old, new, scale = self.old, self.new, self.scale
        centred = [(i + _HALF) / scale - _HALF for i in range(new)]
        match mode:
            case "half_pixel":
                return centred
            case "pytorch_half_pixel":
                return centred if new > 1 else [Fraction(0)]
            case "half_pixel_symmetric":
                return [x + old * _HALF * (1 - new / (scale * old)) for x in centred]
            case "asymmetric":
                return [i / scale for i in range(new)]
            case "align_corners":
                whole = scale * old == new
                require(whole, "runtimes disagree on `align_corners` where a size is rounded")
                return [Fraction(i * (old - 1), max(new - 1, 1)) for i in range(new)]
            case _:
                raise Refusal("its `coordinate_transformation_mode` has no translation")


@rule("Resize", "Upsample")
def resize(at: Site) -> Value:
    x, axes = at.tensor(0), _axes(at)
    x = x.apart_from(axes)
    require(at["mode"] in ("nearest", "linear", "cubic"), "its `mode` is unknown")
    shrinks = any(axis.scale < 1 for axis in axes.values())
    require(at.version > 10 or not shrinks, "opset 10 doesn't say which cells shrinking reads")
    mode = at.get("coordinate_transformation_mode", "asymmetric")
    sources = {number: axis.sources(mode) for number, axis in axes.items()}
    size = tuple(axes[i].new if i in axes else n for i, n in enumerate(x.shape))
    spatial = axes and min(axes) > 1

    if at["mode"] == "nearest":
        rounding = _ROUNDINGS.get(at.get("nearest_mode", "floor"))
        if not rounding:
            raise Refusal("its `nearest_mode` is unknown")
        for s in (s for each in sources.values() for s in each if (2 * s).denominator > 1):
            settled = rounding(s * (1 - _SLACK) - _SLACK) == rounding(s * (1 + _SLACK) + _SLACK)
            require(settled, "which cell is nearest depends on how a scale is rounded")
        cells = {i: [min(max(rounding(s), 0), axes[i].old - 1) for s in sources[i]] for i in axes}
        usual = all(cells[i] == [j * a.old // a.new for j in range(a.new)] for i, a in axes.items())
        if spatial and usual and not x.term.bounds:
            return _by_prelude("resize_nearest", x, size)
        term = x.term
        for i in axes:
            term = t.pick(term, cells[i], x.axis(i))
        return Tensor(term, size, x.batch)

    if spatial and at["mode"] == "linear" and not (shrinks and at.get("antialias", 0)):
        for corners in (False, True):
            ours = "align_corners" if corners else "half_pixel"
            plain = {i: _Axis(a.old, a.new, Fraction(a.new, a.old)) for i, a in axes.items()}
            if all(sources[i] == plain[i].sources(ours) for i in axes):
                return _by_prelude("resize_bilinear", x, size, align_corners=corners)
    for i, axis in axes.items():
        order = [*range(i), *range(i + 1, len(size)), i]
        matrix = Known(_matrix(at, axis, sources[i]).astype(x.dtype), f"resize_{i}")
        y = product(transposed(x, tuple(order)), matrix)
        x = as_tensor(transposed(y, tuple(map(order.index, range(len(size))))))
    return x


def _by_prelude(name: str, x: Tensor, shape: tuple[int, ...], **settings: bool) -> Tensor:
    image = Image.of(x)
    size = (*image.term.shape[1 : 1 + image.framed], *shape[2:])
    return image.giving(t.call(name, image.term, (shape[1], *size), size=size, **settings))


def _axes(at: Site) -> dict[int, _Axis]:
    """Those that change."""
    shape = at.value(0).shape
    axes = at.axes(at.get("axes", range(len(shape))))
    if sizes := at.ints(3):
        require(len(sizes) == len(axes), "its `sizes` are not one for each axis")
        scales = [Fraction(new, shape[axis]) for axis, new in zip(axes, sizes, strict=True)]
        policy = at.get("keep_aspect_ratio_policy", "stretch")
        require(policy in ("stretch", "not_larger", "not_smaller"), "its policy is unknown")
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
        rounding = _HALF
    else:
        given = at.known(2 if at.version > 10 else 1).array.ravel()
        require(len(given) == len(axes), "its `scales` are not one for each axis")
        require(np.isfinite(given).all(), "a scale is not finite")
        old = np.array([shape[axis] for axis in axes], np.float32)
        settled = (np.floor(given * old) == np.floor(given * old.astype(float))).all()
        require(settled, "a new size depends on how its product with a scale is rounded")
        scales, rounding = [Fraction(float(scale)) for scale in given], 0
    found = {
        axis: _Axis(shape[axis], floor(scale * shape[axis] + rounding), scale)
        for axis, scale in zip(axes, scales, strict=True)
        if scale != 1
    }
    for axis in found.values():
        require(0 < axis.new <= _LONGEST, f"a new size is not from 1 to {_LONGEST:,}")
        require(axis.new != axis.old, "runtimes disagree on a scale that changes no size")
    return found


def _matrix(at: Site, axis: _Axis, sources: list[Fraction]) -> Array:
    """[old, new]: the weight of each old cell in each new one."""
    stretch = float(min(axis.scale, 1)) if at.get("antialias", 0) else 1.0
    margin = ceil(2 / stretch) + 1
    require(prod((axis.old + 2 * margin, axis.new)) <= CELLS // 16, "it is too large to tabulate")
    cells = np.arange(-margin, axis.old + margin)
    d = np.abs(cells[:, None] - np.array(sources, float)) * stretch
    if at["mode"] == "linear":
        weights = np.maximum(0, 1 - d)
    else:  # Keys's cubic convolution
        a = at.get("cubic_coeff_a", -0.75)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if at.get("exclude_outside", 0):
        weights[(cells < 0) | (cells >= axis.old)] = 0
    matrix = np.zeros((axis.old, axis.new))
    np.add.at(matrix, np.clip(cells, 0, axis.old - 1), weights / weights.sum(axis=0))
    return matrix
