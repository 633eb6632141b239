"""Mistakes in a source, and how they are shown."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice

from ..graph.errors import NetcError, TypeMismatch
from ..graph.origin import Span

_WIDTH = 120  # of a quoted line
_TRACE = 12  # entries shown
_CANDIDATES = 2000  # names compared with a wrong one
REPORTED = 10  # mistakes in one run

# What other frameworks call things, where that is too far from our name to pass for a slip.
_ELSEWHERE = {
    "linear": "dense", "cat": "concat", "concatenate": "concat", "permute": "transpose",
    "view": "reshape", "swish": "silu", "clip": "clamp", "upsample": "resize_nearest",
    "kernel": "k", "kernel_size": "k", "padding": "pad", "filters": "out", "units": "out",
    "out_channels": "out", "out_features": "out", "use_bias": "bias", "epsilon": "eps",
    "dim": "axis", "keepdim": "keep", "keepdims": "keep", "num_heads": "heads",
    "float": "real", "integer": "int", "str": "string", "def": "block", "fn": "block",
}  # fmt: skip


class Mistake(TypeMismatch):
    """Raised by code that knows what is wrong, and perhaps where, but not what led there."""

    def __init__(self, message: str, help: str = "", span: Span | None = None) -> None:
        super().__init__(message)
        self.help = help
        self.span = span


@dataclass(eq=False)
class Diagnostic(NetcError):
    """A mistake at a place in a source, or a warning of a likely one."""

    message: str
    span: Span
    help: str = ""
    trace: Sequence[str] = ()
    """The calls and loop turns that led there, innermost first."""
    others: Sequence["Diagnostic"] = ()
    """Further mistakes, found in the same pass."""
    line: str | None = field(default=None, repr=False)
    """The text of the span's first line."""

    def __str__(self) -> str:
        trace = list(self.trace)
        if len(trace) > _TRACE:
            trace[_TRACE - 4 : -3] = [f"... and {len(trace) - _TRACE + 1} more"]
        notes = [*trace, f"help: {self.help}"] if self.help else trace
        lines = [f"{self.span}: {self.message}", *self._excerpt(), *(f"  {n}" for n in notes)]
        return "\n\n".join(["\n".join(map(_printable, lines)), *map(str, self.others)])

    def each(self) -> list["Diagnostic"]:
        """This one and the others, apart."""
        return [replace(self, others=()), *self.others]

    def to_dict(self) -> dict[str, object]:
        notes = {"help": self.help, "trace": list(self.trace)}
        return {"message": self.message, **asdict(self.span), **notes}

    def _excerpt(self) -> list[str]:
        if self.line is None:
            return []
        span, line = self.span, self.line.rstrip()
        end = span.end_column - 1 if span.end_line == span.line else len(line)
        start, end = (len(line[:n].expandtabs(4)) for n in (span.column - 1, end))
        skipped = 0 if start < _WIDTH - 20 else start - _WIDTH // 2
        shown = line.expandtabs(4)[skipped : skipped + _WIDTH]
        carets = "^" * max(1, min(end, skipped + _WIDTH) - start)
        margin = " " * len(str(span.line))
        return [f"  {span.line} | {shown}", f"  {margin} | {' ' * (start - skipped)}{carets}"]


def together(errors: Iterable[Diagnostic]) -> Diagnostic:
    """One to raise for them all, with each mistake in it once."""
    distinct = {(x.span, x.message): x for error in errors for x in error.each()}
    first, *others = list(distinct.values())[:REPORTED]
    return replace(first, others=others)


def quote(diagnostics: Iterable[Diagnostic], texts: Mapping[str, str]) -> None:
    """Give each its line, from these texts by file name."""
    lines = {file: text.split("\n") for file, text in texts.items()}
    for diagnostic in diagnostics:
        if diagnostic.span.file in lines:
            diagnostic.line = lines[diagnostic.span.file][diagnostic.span.line - 1]


@contextmanager
def quoting(texts: Mapping[str, str]) -> Generator[None]:
    """Have diagnostics raised inside quote their lines."""
    try:
        yield
    except Diagnostic as error:
        quote((error, *error.others), texts)
        raise


def suggest(name: str, known: Iterable[str]) -> str:
    """A line of help that names the closest of the known names, or "" if none is close."""
    from difflib import get_close_matches  # only a failing run pays for the import

    spellings = {other.lower(): other for other in islice(known, _CANDIDATES)}
    name = name[:100].lower()
    if _ELSEWHERE.get(name) in spellings:
        name = _ELSEWHERE[name]
    matches = get_close_matches(name, spellings, n=1, cutoff=0.7)
    return f"did you mean `{spellings[matches[0]]}`?" if matches else ""


def listing(words: Iterable[str], conjunction: str = "and") -> str:
    *first, last = list(words) or ["none"]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _printable(text: str) -> str:
    """A source's control characters must not reach the terminal."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
