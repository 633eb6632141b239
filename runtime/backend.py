"""Where modules run: the interface of an engine on a device, and the way to choose one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from ..graph.errors import NetcError
from ..graph.graph import Graph
from ..graph.options import DType, Engine, Target
from ..semantics.arrays import Array
from .signature import Slot
from .whole import WholeModel


class EngineFailure(NetcError):
    """An engine refused a valid module, or crashed or hung on it."""


@dataclass(frozen=True)
class Facts:
    description: str
    target: Target
    """The one that is tuned for it."""
    has_tf32: bool
    versions: Mapping[str, str]


class Loaded(Protocol):
    """A module's `@main`, compiled as it stands."""

    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]

    def __call__(self, *arrays: Array) -> list[Array]: ...


class Backend(ABC):
    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def load(self, text: str) -> Loaded: ...

    def model(
        self, graph: Graph, bound: Mapping[str, Array], target: Target | None, dtype: DType
    ) -> Callable[..., list[Array]]:
        """What a call from Python runs: it takes the arguments that aren't bound, at any batch."""
        return WholeModel(graph, bound, target or self.facts.target, dtype, self.load)


def backend(engine: Engine = "xla", device: str | None = None) -> Backend:
    """`device` is a platform's name, or a PJRT plugin's name or path. By default, the fastest."""
    match engine:
        case "xla":
            from .xla import Xla

            return Xla(device)
        case "iree":
            from .iree import Iree

            return Iree(device)
        case "reference":
            raise NetcError("the reference engine is the denotation, and runs no modules")
