"""Verify one trial on one target."""

import os
from dataclasses import dataclass
from typing import Literal

from ..api.net import loads
from ..api.verifying import Engine
from ..graph.options import Target
from .trials import Trial


@dataclass(frozen=True)
class Outcome:
    verdict: Literal["faithful", "inconclusive", "unfaithful", "crashed"]
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.verdict in ("unfaithful", "crashed")

    @property
    def kind(self) -> str:
        """What must stay the same while a net shrinks, lest it slip to another fault."""
        return self.detail.partition(":")[0] if self.verdict == "crashed" else self.verdict


def check(trial: Trial, target: Target, seed: int, engine: Engine, device: str | None) -> Outcome:
    """Runs in a child. The net is well typed, so even a clear error is a failure."""
    os.environ["NETC_CACHE"] = ""  # thousands of modules that nobody will run again
    try:
        report = loads(trial.source).verify(
            trial.batch,
            mode=trial.mode,
            target=target,
            dtype=trial.dtype,
            optimizer=trial.optimizer,
            seed=seed,
            engine=engine,
            device=device,
            locate=False,
        )
    except Exception as error:
        return Outcome("crashed", f"{type(error).__name__}: {error}")
    if refusal := next((run.failure for run in report.runs if run.failure), None):
        return Outcome("crashed", refusal)
    if report.verdict != "unfaithful":
        return Outcome(report.verdict, "; ".join(report.doubts))
    worst = max((row for row in report.rows if row.status == "wrong"), key=lambda row: row.ratio)
    return Outcome("unfaithful", f"{worst.result} is off by {worst.ratio:.3g} tolerances")
