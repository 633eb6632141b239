"""Is the backward graph the derivative of the forward one? The complex step can tell.

It uses none of our derivative rules. For a real function f that is analytic near θ,
Im f(θ + ih·v) / h = ⟨∇f, v⟩ + O(h²). Nothing is subtracted, so h can be so small that the result
is exact to rounding.
"""

from math import sqrt

import numpy as np

from ..graph.graph import Graph
from ..graph.modes import gradient, objective
from ..graph.program import Program
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, denote
from .envelope import reference
from .report import Row, Status
from .rounding import FLOAT64, K

_STEP = 1e-100
_EVALUATIONS = 64
"""Spent on telling which params are wrong, from the loss backward. Those left are undecided."""


def check_derivatives(
    program: Program, arguments: Arguments, rng: np.random.Generator
) -> list[Row]:
    """One step along all params at once clears them all. A group that fails is halved.

    Each param's direction is random, and scaled to its gradient's float64 envelope. So rounding
    moves ⟨∇f, v⟩ by about 1 for each param, and a small gradient counts as much as a large one.
    """
    forward, backward = objective(program), gradient(program)
    expected = reference(backward, arguments, FLOAT64, rng)
    gradients: dict[str, Array] = {}
    envelopes: dict[str, float] = {}
    for result, value, envelope in zip(
        backward.results, expected.values, expected.envelopes, strict=True
    ):
        if result.role == "gradient":
            gradients[result.name], envelopes[result.name] = value[0], float(envelope[0])
    # A gradient that is exactly 0 has no envelope to speak of, so it borrows the largest.
    envelopes = {
        x: e if gradients[x].any() else max(envelopes.values()) for x, e in envelopes.items()
    }
    directions = {
        name: rng.standard_normal(g.shape) / (max(envelopes[name], 1e-60) * sqrt(g.size))
        for name, g in gradients.items()
    }

    rows: dict[str, Row] = {}

    def record(names: list[str], ratio: float, status: Status) -> None:
        for name in names:
            size, tolerance = float(np.abs(gradients[name]).max()), K * envelopes[name]
            zero = status == "ok" and size <= tolerance
            numbers = size, ratio * tolerance, tolerance
            rows[name] = Row(name, "gradient", None, *numbers, "zero" if zero else status)

    groups = [list(gradients)]
    for _ in range(_EVALUATIONS):
        if not groups:
            break
        names = groups.pop()
        slope = _slope(forward, arguments, {name: directions[name] for name in names})
        claimed = sum(float(np.vdot(gradients[name], directions[name])) for name in names)
        ratio = abs(slope - claimed) / (K * sqrt(len(names)))
        if not np.isfinite(slope):
            record(names, np.nan, "undecided")
        elif ratio <= 1:
            record(names, ratio, "ok")
        elif len(names) == 1:
            record(names, ratio if np.isfinite(ratio) else np.inf, "wrong")
        else:
            groups += names[: len(names) // 2], names[len(names) // 2 :]
    for names in groups:
        record(names, np.nan, "undecided")
    return [rows[name] for name in gradients]


def _slope(forward: Graph, arguments: Arguments, directions: dict[str, Array]) -> float:
    stepped = {x: arguments[x].astype(complex) + 1j * _STEP * v for x, v in directions.items()}
    *_, loss = denote(forward, {**arguments, **stepped})
    return float(np.imag(loss)) / _STEP
