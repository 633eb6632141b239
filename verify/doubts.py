"""Why a run in which nothing is wrong may still not show enough."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..graph.optimizers import Optimizer
from ..graph.options import DType
from ..semantics.evaluate import Arguments
from .report import Row
from .rounding import PRECISIONS, K
from .words import some

_VISIBLE = 10
"""How many times the tolerance of its weight's own rounding a step must be."""


def on_results(rows: Sequence[Row], dtype: DType) -> Iterator[str]:
    if undecided := [row.result for row in rows if row.status == "undecided"]:
        yield (
            f"{some(undecided)} can't be judged: the denotation is not finite, or leaves the "
            f"range of {dtype}. Does a weight or an input need a range?"
        )
    if loose := [x.result for x in rows if x.status == "ok" and x.tolerance > x.size > 0]:
        yield (
            f"in {dtype}, the tolerance of {some(loose)} is larger than the result itself, "
            "so even a zero would pass"
        )


def lost_steps(rows: Sequence[Row], arguments: Arguments, dtype: DType) -> list[Row]:
    """Those of which a tenth could be wrong, and vanish in the rounding of θ′."""
    steps = [row for row in rows if row.role == "param"]
    if all(row.status == "zero" for row in steps):
        return steps
    least = _VISIBLE * K * PRECISIONS[dtype].unit
    return [
        row
        for row in steps
        if row.status == "ok" and row.size < least * np.abs(arguments[row.result]).max()
    ]


def loses_decay(optimizer: Optimizer, rows: Sequence[Row], dtype: DType) -> bool:
    """Whether weight decay moves a weight by less than its rounding, and shows nowhere else."""
    in_velocity = optimizer.method == "momentum" and any(x.role == "optimizer" for x in rows)
    share = (optimizer.lr or 0) * optimizer.weight_decay
    return 0 < share < K * PRECISIONS[dtype].unit and not in_velocity
