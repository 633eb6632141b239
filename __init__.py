"""netc: one definition of a net gives its meaning, fast StableHLO, and evidence that they agree."""

from .api.net import Net, load, loads
from .graph.errors import NetcError
from .graph.optimizers import Optimizer

__all__ = ["Net", "NetcError", "Optimizer", "load", "loads"]
