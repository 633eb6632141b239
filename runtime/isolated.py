"""A backend in a child process, for modules that may crash their engine."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Self, TypeVar

from ..graph.errors import NetcError
from ..graph.options import Engine
from ..semantics.arrays import Array
from .backend import Backend, EngineFailure, Facts, Loaded, backend
from .child import Child, Crash
from .signature import Slot

Result = TypeVar("Result")
Choice = tuple[Engine, str | None]

TIMEOUT = 900
"""The seconds that one compilation or one run may take."""


class Isolated(Backend):
    """Whatever goes wrong in the engine is an `EngineFailure`, after which it still works."""

    def __init__(
        self, engine: Engine = "xla", device: str | None = None, timeout: float = TIMEOUT
    ) -> None:
        self._choice: Choice = engine, device
        self._child = Child(timeout)

    @property
    def facts(self) -> Facts:
        return self.ask(_facts)

    def load(self, text: str) -> Loaded:
        return _Remote(self, text)

    def ask(self, function: Callable[..., Result], *arguments: object) -> Result:
        try:
            return self._child.call(function, self._choice, *arguments)
        except Crash as crash:
            raise EngineFailure(f"the {self._choice[0].upper()} engine {crash}") from None
        except NetcError:
            raise
        except Exception as error:
            raise EngineFailure(f"the {self._choice[0].upper()} engine failed: {error}") from error

    def close(self) -> None:
        self._child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Remote:
    """Each call brings the text along, so that a new child can take over from a dead one."""

    def __init__(self, host: Isolated, text: str) -> None:
        self._host, self._text = host, text
        self.arguments, self.results = host.ask(_signature, text)

    def __call__(self, *arrays: Array) -> list[Array]:
        return self._host.ask(_run, self._text, *arrays)


# In the child


@cache
def _backend(choice: Choice) -> Backend:
    return backend(*choice)


@lru_cache(8)
def _loaded(choice: Choice, text: str) -> Loaded:
    return _backend(choice).load(text)


def _facts(choice: Choice) -> Facts:
    return _backend(choice).facts


def _signature(choice: Choice, text: str) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
    loaded = _loaded(choice, text)
    return loaded.arguments, loaded.results


def _run(choice: Choice, text: str, *arrays: Array) -> list[Array]:
    return _loaded(choice, text)(*arrays)
