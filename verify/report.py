"""What verification found, as data."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from math import inf
from typing import Literal

Verdict = Literal["faithful", "unfaithful", "inconclusive"]
Status = Literal["ok", "zero", "wrong", "undecided"]
"""`zero` is `ok` for a result that is truly zero, where no relative error is defined."""


@dataclass(frozen=True)
class Row:
    """One result, for one example or for the whole batch. Errors are absolute, and the largest."""

    result: str
    role: str
    example: int | None
    size: float
    """The largest magnitude in the denotation. For a param, that of its step θ − θ′."""
    error: float
    tolerance: float
    status: Status

    @property
    def ratio(self) -> float:
        """The error, in tolerances."""
        if self.error == inf or self.tolerance == 0:
            return inf if self.error else 0.0
        return self.error / self.tolerance


@dataclass(frozen=True)
class Run:
    """One way of running the net, against the denotation."""

    target: str
    path: str
    """`@main` is the untouched module; `model` is what a call from Python runs."""
    sha256: str | None
    """Of the module's text."""
    rows: tuple[Row, ...]
    flipped: int = 0
    """How many open decisions the device took the other way."""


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
    derivatives: tuple[Row, ...] = ()
    """The backward graph's denotation against the complex step, for each param."""
    doubts: tuple[str, ...] = ()
    """Why a pass would not mean enough."""
    notes: tuple[str, ...] = ()

    @property
    def rows(self) -> Iterator[Row]:
        yield from self.derivatives
        for run in self.runs:
            yield from run.rows

    @property
    def wrong(self) -> list[str]:
        """The names of the results that are wrong."""
        return list(dict.fromkeys(row.result for row in self.rows if row.status == "wrong"))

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
        return {"verdict": self.verdict, "wrong": self.wrong, **asdict(self)}
