"""The errors that are a user's to fix."""


class NetcError(Exception):
    """Bad input or usage. The message names the cause, and is shown without a traceback."""


class TypeMismatch(NetcError):
    """A primitive was applied to operands that its type rule refuses."""


def need(condition: bool, message: str) -> None:
    """State one constraint of a type rule."""
    if not condition:
        raise TypeMismatch(message)
