"""Judge what a device returned against the denotation, result by result and example by example."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..graph.graph import Graph, Result
from ..graph.node import Node
from ..semantics.arrays import Array, held
from ..semantics.evaluate import Arguments
from .decisions import OpenDecision
from .envelope import Watcher, largest, reference, root_mean_square
from .report import Row, Status
from .rounding import FLOAT64, K, Precision
from .tiles import Lanes, Tile, first, in_tiles

_FLIPS_TRIED = (4, 16, 64)
"""How many of the closest decisions to consider, in each round."""
_CLOSE = 8
"""A failure by fewer tolerances than this waits for a better estimate of the envelope."""
_FURTHER_PASSES = 4
_NOISIER = 64
"""How far a row's envelope may exceed a cell's own. It also covers the scatter of so few runs."""


@dataclass(frozen=True)
class Judgement:
    rows: list[Row]
    flipped: int = 0
    doubt: str | None = None


class Judge:
    """Holds the denotation of some arguments, for all the runs that are judged against it."""

    def __init__(
        self,
        graph: Graph,
        arguments: Arguments,
        precision: Precision,
        rng: np.random.Generator,
        watch: Watcher | None = None,
    ) -> None:
        self.graph, self.arguments, self.precision, self._rng = graph, arguments, precision, rng
        self.reference = reference(graph, arguments, precision, rng, watch)
        self._refined = False
        self._flipped: dict[tuple[OpenDecision, ...], list[Array]] = {(): self.reference.values}

    @property
    def tolerances(self) -> list[Array]:
        """One for each row of each result."""
        return [K * envelope for envelope in self.reference.envelopes]

    @cached_property
    def cell_tolerances(self) -> list[Array]:
        """A cell has its row's tolerance, unless that is set by cells far noisier than itself.

        One that no noisy run moves, as behind a ReLU, gives no measure of its own.
        """
        least = self.precision.tiny * _NOISIER
        return [
            np.where(cells.T > 0, np.minimum(rows, K * (_NOISIER * cells.T + least)), rows).T
            for rows, cells in zip(self.tolerances, self.reference.cells, strict=True)
        ]

    def __call__(self, results: Sequence[Array]) -> Judgement:
        actual = [held(x, r.node.type) for x, r in zip(results, self.graph.results, strict=True)]
        judgement = self._judge(actual)
        if not self._refined and any(1 < row.ratio < _CLOSE for row in judgement.rows):
            self._refine()
            judgement = self._judge(actual)
        return judgement

    def _refine(self) -> None:
        """A few noisy runs can underestimate the envelope of a small result. More can't."""
        passes = [self.reference] + [
            reference(self.graph, self.arguments, self.precision, self._rng)
            for _ in range(_FURTHER_PASSES)
        ]
        rows = list(map(root_mean_square, zip(*(x.envelopes for x in passes), strict=True)))
        cells = list(map(root_mean_square, zip(*(x.cells for x in passes), strict=True)))
        self.reference, self._refined = replace(self.reference, envelopes=rows, cells=cells), True
        del self.cell_tolerances

    def _judge(self, actual: list[Array]) -> Judgement:
        """Against the denotation, with open decisions taken whichever way explains the device."""
        best = Judgement(self._rows(actual, self.reference.values))
        undecided = self.reference.open
        if not undecided or not _failures(best.rows):
            return best

        # What all of them together can't account for is wrong however they fall.
        jumps = zip(self._with(undecided), self.reference.values, strict=True)
        reach = np.concatenate([difference(jumped, value) for jumped, value in jumps])
        beyond = [r.error > r.tolerance + K * x for r, x in zip(best.rows, reach, strict=True)]
        if sum(beyond) == _failures(best.rows):
            return best

        for count in _FLIPS_TRIED:
            flips = self._likeliest_flips(actual, undecided[:count])
            rows = self._rows(actual, self._with(flips))
            if _failures(rows) < _failures(best.rows):
                best = Judgement(rows, len(flips))
            if not _failures(best.rows) or count >= len(undecided):
                return best
        rows = [
            replace(row, status="undecided") if row.status == "wrong" and not certain else row
            for row, certain in zip(best.rows, beyond, strict=True)
        ]
        doubt = (
            f"{len(undecided)} decisions lie within rounding of a kink, the closest in "
            f"{undecided[0].node.origin.path or self.graph.name}: too many to try both ways. "
            "A smaller batch or --dtype f64 leaves fewer"
        )
        return Judgement(rows, best.flipped, doubt)

    def _likeliest_flips(
        self, actual: list[Array], candidates: list[OpenDecision]
    ) -> list[OpenDecision]:
        """Fit the device's error as a sum of each flip's effect. A flip is taken whole or not."""

        def in_tolerances(values: list[Array]) -> Array:
            triples = zip(values, self.reference.values, self.tolerances, strict=True)
            with np.errstate(all="ignore"):
                parts = [(np.subtract(x, y, dtype=float).T / (t + (t == 0))) for x, y, t in triples]
            return np.nan_to_num(np.concatenate(parts, axis=None), posinf=0, neginf=0)

        effects = np.stack([in_tolerances(self._with([flip])) for flip in candidates], axis=1)
        shares = np.linalg.lstsq(effects, in_tolerances(actual))[0]
        return [flip for flip, share in zip(candidates, shares, strict=True) if share > 0.5]

    def _with(self, flips: Sequence[OpenDecision]) -> list[Array]:
        """The denotation, with these decisions taken the other way."""

        def step(node: Node, operands: list[Lanes], tile: Tile) -> Lanes:
            value = tile.value(node, first(operands))
            for flip in flips:
                if flip.node is node and flip.cell in (cells := tile.cells(node)):
                    value.flat[flip.cell - cells.start] = flip.other_way
            return [value]

        if tuple(flips) not in self._flipped:
            self._flipped[tuple(flips)] = first(in_tiles(self.graph, self.arguments, step))
        return self._flipped[tuple(flips)]

    def _rows(self, actual: list[Array], expected: list[Array]) -> list[Row]:
        each = zip(self.graph.results, actual, expected, self.cell_tolerances, strict=True)
        return [row for result in each for row in self._rows_of(*result)]

    def _rows_of(
        self, result: Result, actual: Array, expected: Array, tolerances: Array
    ) -> list[Row]:
        # θ′ differs from the denotation's by just as much as the step does, but is far larger.
        judged = self.arguments[result.name] - expected if result.role == "param" else expected
        sizes = largest(np.where(np.isfinite(judged), judged, 0)).astype(float)
        each = zip(sizes, _gaps(actual, expected), tolerances, strict=True)
        rows: list[Row] = []
        for example, (size, gaps, allowed) in enumerate(each):
            error, tolerance = _worst(np.ravel(gaps), np.ravel(allowed))
            status: Status = "ok"
            if not np.isfinite(tolerance) or not np.isfinite(expected[example]).any():
                status = "wrong" if error > tolerance else "undecided"
            elif error > tolerance:
                status = "wrong"
            elif size <= tolerance * FLOAT64.unit / self.precision.unit and tolerance:
                status = "zero"  # as near as the denotation's own rounding lets it come
            number = example if result.node.type.per_example else None
            numbers = float(size), float(error), float(tolerance)
            rows.append(Row(result.name, result.role, number, *numbers, status))
        return rows


def difference(actual: Array, expected: Array) -> Array:
    """The largest in each row."""
    return largest(_gaps(actual, expected))


def _gaps(actual: Array, expected: Array) -> Array:
    """A NaN or an infinity matches its like, and nothing else."""
    with np.errstate(all="ignore"):
        gap = np.subtract(actual, expected, dtype=np.float64)
    alike = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(alike, 0, np.where(np.isnan(gap), np.inf, np.abs(gap)))


def _worst(gaps: Array, allowed: Array) -> tuple[float, float]:
    """The error and the tolerance of the cell that fails by most, or else the largest of each."""
    failing = np.flatnonzero(gaps > allowed)
    if not len(failing):
        return gaps.max(), allowed.max()
    with np.errstate(all="ignore"):
        cell = failing[np.argmax(gaps[failing] / allowed[failing])]
    return float(gaps[cell]), float(allowed[cell])


def _failures(rows: list[Row]) -> int:
    return sum(row.status == "wrong" for row in rows)
