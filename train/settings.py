"""What a user chooses about a run. Like the rest of the interface, this imports no numpy."""

from dataclasses import asdict, dataclass, field, replace
from math import cos, pi
from typing import Literal

from ..graph.errors import NetcError
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType

Schedule = Literal["cosine", "constant"]

PEAK_RATES: dict[Method, float] = {"sgd": 0.1, "momentum": 0.02, "adamw": 0.001}
BATCH = 64
HELD_OUT = 0.1


class Corrupted(NetcError):
    """A step failed twice, and training stopped. Nothing of that step was applied."""

    def __init__(
        self, message: str, step: int, layer: str | None = None, kernel: str | None = None
    ) -> None:
        super().__init__(message)
        self.step, self.layer, self.kernel = step, layer, kernel


@dataclass(frozen=True)
class Settings:
    """With the net and the data, all that the bits of a run depend on, on a given machine."""

    epochs: int = 10
    batch: int = BATCH
    optimizer: Optimizer = field(default_factory=lambda: Optimizer("adamw"))
    """Its `lr` is the peak of the schedule."""
    schedule: Schedule = "cosine"
    warmup: float = 0.05
    """The share of all steps over which the rate rises to its peak."""
    flip: bool = False
    crop: int = 0
    seed: int = 0
    dtype: DType = "f32"

    @property
    def peak(self) -> float:
        return self.optimizer.lr or PEAK_RATES[self.optimizer.method]

    def rate(self, step: int, steps: int) -> float:
        """The learning rate once `step` of all the `steps` are done."""
        rising = int(self.warmup * steps)
        if step < rising:
            return self.peak * (step + 1) / (rising + 1)
        if self.schedule == "constant":
            return self.peak
        return self.peak * (1 + cos(pi * (step - rising) / (steps - rising))) / 2

    def flat(self) -> dict[str, object]:
        fields = asdict(replace(self, optimizer=replace(self.optimizer, lr=self.peak)))
        optimizer = fields.pop("optimizer")
        return fields | {"optimizer": optimizer.pop("method")} | optimizer


@dataclass(frozen=True)
class Cluster:
    """One of several processes that train together."""

    coordinator: str
    """HOST:PORT of process 0, which listens on that address alone."""
    processes: int
    process: int

    def __post_init__(self) -> None:
        host, _, port = self.coordinator.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise NetcError(f"the coordinator is HOST:PORT, not {self.coordinator}")
        if not 0 <= self.process < self.processes:
            raise NetcError(f"{self.processes} processes, from 0, have no number {self.process}")

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.coordinator.rpartition(":")
        return host.strip("[]"), int(port)
