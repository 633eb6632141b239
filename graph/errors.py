"""The errors that are a user's to fix."""

from collections.abc import Generator
from contextlib import contextmanager


class NetcError(Exception):
    """Bad input or usage. The message names the cause, and is shown without a traceback."""


class TypeMismatch(NetcError):
    """A primitive was applied to operands that its type rule refuses."""


def need(condition: bool, message: str) -> None:
    """State one constraint of a type rule."""
    if not condition:
        raise TypeMismatch(message)


@contextmanager
def extra(name: str, purpose: str) -> Generator[None]:
    """Put the imports of an optional dependency inside, to say which extra brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise NetcError(
            f"{purpose} needs {error.name}: install netc with its `{name}` extra, "
            f'as by pip install ".[{name}]" in its folder'
        ) from error
