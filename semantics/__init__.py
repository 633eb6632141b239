"""The denotation: what a graph means, in numpy float64."""

from .arrays import Array
from .evaluate import denote

__all__ = ["Array", "denote"]
