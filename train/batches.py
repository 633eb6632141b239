"""The batch of each step: a function of the seed and the step, so a run can start anywhere."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..graph.errors import NetcError
from ..graph.graph import declaration
from ..graph.program import Program
from ..runtime.arrays import REAL_DTYPES
from ..runtime.weights import generator
from ..semantics.arrays import Array
from .data import Dataset, Examples, is_image
from .settings import Settings


@dataclass(frozen=True)
class Batches:
    data: Dataset
    settings: Settings
    training: Program
    inference: Program
    process: int = 0
    processes: int = 1

    def __post_init__(self) -> None:
        if not self.per_epoch:
            raise NetcError(
                f"a batch of {self.settings.batch:,} is more than the "
                f"{len(self.data.train):,} examples that there are to train on"
            )
        if self.settings.flip or self.settings.crop:
            if not (images := [x for x in self.data.declared if is_image(x)]):
                raise NetcError("flip and crop need an input of shape [channels, height, width]")
            if self.settings.crop >= min(images[0].type.shape[1:]):
                raise NetcError(f"a crop by {self.settings.crop} pixels could lose a whole image")

    @property
    def per_epoch(self) -> int:
        """An epoch leaves out the examples that don't fill a batch: other ones each time."""
        return len(self.data.train) // self.settings.batch

    @property
    def steps(self) -> int:
        return self.settings.epochs * self.per_epoch

    def at(self, step: int, whole: bool = False) -> dict[str, Array]:
        """What the step takes besides the weights: this process's share, or else all of it.

        Everything is drawn for the whole batch, so that the number of processes changes nothing.
        """
        size, seed = self.settings.batch, self.settings.seed
        share = size // self.processes
        mine = slice(None) if whole else slice(self.process * share, (self.process + 1) * share)
        epoch, number = divmod(step, self.per_epoch)
        order = _shuffled(seed, epoch, len(self.data.train))[number * size : (number + 1) * size]
        stored = self._augmented(_rows(self.data.train, order[mine]), step, mine)
        draws = self._draws(self.training, f"step {step}", size)
        rate = np.array(self.settings.rate(step, self.steps), self._real)
        arrays = self.data.prepared(stored, self._real)
        return arrays | {name: x[mine] for name, x in draws.items()} | {"optimizer.rate": rate}

    def held_out(self) -> Iterator[tuple[int, dict[str, Array]]]:
        """This process's held-out batches, each with its size. The last may be short."""
        size, total = self.settings.batch // self.processes, len(self.data.held_out)
        for start in range(self.process * size, total, self.processes * size):
            rows = np.arange(start, min(start + size, total))
            arrays = self.data.prepared(_rows(self.data.held_out, rows), self._real)
            yield len(rows), arrays | self._draws(self.inference, f"held out {start}", len(rows))

    @property
    def _real(self) -> type[np.floating]:
        return REAL_DTYPES[self.settings.dtype]

    def _draws(self, program: Program, occasion: str, count: int) -> dict[str, Array]:
        return {
            x.name: generator(self.settings.seed, f"{x.name} {occasion}")
            .random(x.type.batched(count), np.float32)
            .astype(self._real, copy=False)
            for x in map(declaration, program.randoms)
        }

    def _augmented(
        self, stored: Mapping[str, Array], step: int, mine: slice
    ) -> Mapping[str, Array]:
        """Mirror and move each image, and with it any mask of its height and width."""
        flip, crop, size = self.settings.flip, self.settings.crop, self.settings.batch
        if not flip and not crop:
            return stored
        rng = generator(self.settings.seed, f"augment {step}")
        mirrored = (flip & (rng.random(size) < 0.5))[mine]
        corners = rng.integers(0, 2 * crop + 1, (size, 2))[mine]
        space = height, width = next(x for x in self.data.declared if is_image(x)).type.shape[1:]

        def moved(rows: Array) -> Array:
            wide = np.pad(rows, [(0, 0)] * (rows.ndim - 2) + [(crop, crop)] * 2, "edge")
            return np.stack([
                x[..., top : top + height, left : left + width][..., :: -1 if mirror else 1]
                for x, (top, left), mirror in zip(wide, corners, mirrored, strict=True)
            ])  # fmt: skip

        return {name: moved(x) if x.shape[1:][-2:] == space else x for name, x in stored.items()}


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, count: int) -> Array:
    return generator(seed, f"shuffle {epoch}").permutation(count)


def _rows(examples: Examples, which: Array) -> dict[str, Array]:
    return {name: np.asarray(x[examples.rows[which]]) for name, x in examples.columns.items()}
