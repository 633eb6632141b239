"""From a graph to StableHLO: a target's rewrites, then emission. docs/targets.md describes both."""

from .emit import DType
from .module import Module, lower
from .targets import Target

__all__ = ["DType", "Module", "Target", "lower"]
