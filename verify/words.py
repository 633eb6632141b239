"""Small helpers for messages."""

from collections.abc import Iterable, Sequence


def plain(text: str) -> str:
    """A name from a user's file, on one line and with no control characters."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def some(names: Iterable[str], most: int = 3) -> str:
    unique = list(dict.fromkeys(name or "the net's body" for name in names))
    return ", ".join(unique[:most]) + f" and {len(unique) - most} more" * (len(unique) > most)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
