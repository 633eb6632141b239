"""What verification found, as data."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from math import inf
from typing import Any, Literal

from ..graph.checksums import Checksum
from .reproducer import Reproducer

Verdict = Literal["faithful", "unfaithful", "inconclusive"]
Status = Literal["ok", "zero", "wrong", "undecided"]
"""`zero` is `ok` for a result that is truly zero, where no relative error is defined."""


class _Measured:
    """Errors are absolute, and the largest."""

    error: float
    tolerance: float
    status: Status

    @property
    def ratio(self) -> float:
        """The error, in tolerances."""
        if self.error == inf or self.tolerance == 0:
            return inf if self.error else 0.0
        return self.error / self.tolerance

    @property
    def severity(self) -> tuple[bool, bool, float]:
        return self.status == "wrong", self.status == "undecided", self.ratio


@dataclass(frozen=True)
class Row(_Measured):
    """One result, for one example or for the whole batch."""

    result: str
    role: str
    example: int | None
    size: float
    """The largest magnitude in the denotation. For a param, that of its step θ − θ′."""
    error: float
    tolerance: float
    status: Status


@dataclass(frozen=True)
class Layer(_Measured):
    """A layer's value inside a module, judged on the device's own input to the layer."""

    name: str
    source: str
    """The file and the number of the line."""
    code: str
    """The line itself."""
    span: tuple[str, ...]
    """The layers that were judged as one, since the module holds no value between them."""
    after: tuple[str, ...]
    """The layers whose values on the device the span starts from."""
    size: float
    error: float
    tolerance: float
    status: Status


@dataclass(frozen=True)
class Where:
    """What a module showed when it ran a few ops at a time. It never changes the verdict."""

    layers: tuple[Layer, ...] = ()
    """Those that were found, in the order in which they run."""
    fused: bool = False
    """Whether the results were right then, so that only the fused program is wrong."""
    together: Layer | None = None
    """The shortest span that fails when compiled as one, if no layer fails alone."""
    obstacle: str | None = None
    """Why the module couldn't be run that way."""
    reproducer: Reproducer | None = field(default=None, compare=False)

    @property
    def wrong(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.status == "wrong"]


@dataclass(frozen=True)
class Tf32:
    """Counts of a module's float32 convs and dots."""

    products: int
    allowed: int
    """Those that don't ask for precision HIGHEST."""
    taken: int
    """Those that allow TF32, and that the device computes in it."""
    forbidden: int
    """Those that ask for HIGHEST, and that the device computes in TF32 all the same."""


@dataclass(frozen=True)
class Run:
    """One way of running the net, against the denotation."""

    target: str
    """netc's target, or the name of a module's file."""
    path: str
    """`@main` is the untouched module; `model` is what a call from Python runs."""
    sha256: str | None
    """Of the module's text, or of its file."""
    precision: str
    """Whose rounding the tolerances allow for."""
    rows: tuple[Row, ...] = ()
    flipped: int = 0
    """How many open decisions the device took the other way."""
    checksums: tuple[Checksum, ...] = ()
    tf32: Tf32 | None = None
    """Measured only for a module that misses the tolerances of float32."""
    where: Where | None = None
    failure: str | None = None
    """How the engine refused the module, or crashed on it."""

    @property
    def wrong(self) -> list[str]:
        rows = [row.result for row in self.rows if row.status == "wrong"]
        return rows + [f"checksum.{x.layer}.{x.kernel}" for x in self.checksums if not x.ok]


@dataclass(frozen=True)
class Sight:
    """The smallest relative errors that would have failed."""

    results: Mapping[str, float]
    """In the largest cell of each result that isn't zero."""
    layers: Mapping[str, float]
    """About so much, at random in every cell of each layer's conv or dot."""


@dataclass(frozen=True)
class Pairing:
    """An argument or a result of a foreign module, beside the net's value that it was taken for."""

    place: str
    name: str
    type: str
    value: str


@dataclass(frozen=True)
class Report:
    net: str
    mode: str
    dtype: str
    batch: int
    seed: int
    device: str
    versions: Mapping[str, str]
    k: float
    runs: tuple[Run, ...]
    sight: Sight
    derivatives: tuple[Row, ...] = ()
    """The backward graph's denotation against the complex step, for each param."""
    doubts: tuple[str, ...] = ()
    """Why a pass would not mean enough."""
    notes: tuple[str, ...] = ()
    bound_by: Literal["name", "position", "file"] | None = None
    binding: tuple[Pairing, ...] = ()

    @property
    def rows(self) -> Iterator[Row]:
        yield from self.derivatives
        for run in self.runs:
            yield from run.rows

    @property
    def wrong(self) -> list[str]:
        """The names of the results that are wrong."""
        derivatives = [row.result for row in self.derivatives if row.status == "wrong"]
        return list(dict.fromkeys(derivatives + [x for run in self.runs for x in run.wrong]))

    @property
    def wrong_layers(self) -> list[Layer]:
        """Of the first module that has any."""
        found = [run.where.wrong for run in self.runs if run.where and run.where.wrong]
        return found[0] if found else []

    @property
    def reproducer(self) -> Reproducer | None:
        """Of the first module that failed."""
        return next((x.where.reproducer for x in self.runs if x.where and x.where.reproducer), None)

    @property
    def verdict(self) -> Verdict:
        if self.wrong:
            return "unfaithful"
        undecided = any(row.status == "undecided" for row in self.rows)
        return "inconclusive" if undecided or self.doubts else "faithful"

    @property
    def ok(self) -> bool:
        return self.verdict == "faithful"

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, object]:
        runs = [replace(x, where=x.where and replace(x.where, reproducer=None)) for x in self.runs]

        def without_arrays(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in pairs if key != "reproducer"}

        return {
            "verdict": self.verdict,
            "wrong": self.wrong,
            "wrong_layers": [layer.name for layer in self.wrong_layers],
            **asdict(replace(self, runs=tuple(runs)), dict_factory=without_arrays),
        }

    def to_html(self) -> str:
        """One page that needs no other file."""
        from .page import page

        return page(self)

    def __str__(self) -> str:
        from .summary import as_text

        return as_text(self)
