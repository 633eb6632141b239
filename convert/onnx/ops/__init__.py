"""A rule for each op of ONNX's own domain, as its specification defines it up to `NEWEST`."""

from . import elementwise, layout, lookups, norms, products, reductions, resize, windows
from .folding import FOLDED, fold
from .site import RULES, Site

OLDEST, NEWEST = 7, 29

EXPANDED = frozenset({
    "Attention", "Celu", "GeGLU", "MeanVarianceNormalization", "RotaryEmbedding", "Shrink",
    "Softsign", "SwiGLU", "ThresholdedRelu",
})  # fmt: skip
"""These have no rule: the specification defines them by a function of other ops."""

__all__ = [
    "EXPANDED", "FOLDED", "NEWEST", "OLDEST", "RULES", "Site", "elementwise", "fold", "layout",
    "lookups", "norms", "products", "reductions", "resize", "windows",
]  # fmt: skip
