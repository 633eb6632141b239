"""From a graph to StableHLO: a target's rewrites, then emission. docs/targets.md describes both."""

from ..graph.options import DType, Target
from .module import Module, lower

__all__ = ["DType", "Module", "Target", "lower"]
