"""Where a node came from: its place in the source, and the layer that it belongs to."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of source text. Lines and columns count from 1, and the end is exclusive."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True, slots=True)
class Origin:
    path: str = ""
    """The innermost layer, such as `blocks.1.0.expand.conv`."""
    span: Span | None = None
    """The innermost expression in the user's own files, rather than in the prelude."""
    backward: bool = False
    """Whether the node is part of that layer's derivative."""


_NOWHERE = Origin()
_current: ContextVar[Origin] = ContextVar("origin", default=_NOWHERE)


@contextmanager
def at(origin: Origin) -> Generator[None]:
    """Give this origin to every node built inside, so that formulas needn't pass it along."""
    token = _current.set(origin)
    try:
        yield
    finally:
        _current.reset(token)


def current_origin() -> Origin:
    return _current.get()


def is_under(path: str, prefix: str) -> bool:
    """Whether `path` is `prefix` or inside it: `blocks.1` holds `blocks.1.0`, not `blocks.10`."""
    return f"{path}.".startswith(f"{prefix}.")
