"""netc: one definition of a net gives its meaning, fast StableHLO, and evidence that they agree."""

from typing import TYPE_CHECKING

from .api.importing import import_onnx
from .api.net import Net, load, loads
from .graph.errors import NetcError
from .graph.optimizers import Optimizer
from .train.settings import Cluster, Corrupted
from .version import VERSION as __version__

if TYPE_CHECKING:
    from .runtime.photos import Preprocessing

__all__ = [
    "Cluster",
    "Corrupted",
    "Net",
    "NetcError",
    "Optimizer",
    "Preprocessing",
    "__version__",
    "import_onnx",
    "load",
    "loads",
]


def __getattr__(name: str) -> object:
    if name != "Preprocessing":  # it needs numpy, which checking a net doesn't wait for
        raise AttributeError(f"module 'netc' has no attribute {name!r}")
    from .runtime.photos import Preprocessing

    return Preprocessing
