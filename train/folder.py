"""A run's folder: its checkpoint, its metrics and its plot.

A checkpoint is a weight file with the optimizer's state as further tensors. Its metadata
`netc.training` is a `Position` in JSON.
"""

import json
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from math import isfinite
from os import O_RDONLY, close, fsync
from os import open as open_descriptor
from pathlib import Path
from typing import Any

from ..graph.errors import NetcError
from ..runtime.files import make_folder, write_atomically
from ..runtime.weights import WeightFile, read_weights
from .plot import curves

FORMAT = 1
Record = dict[str, Any]
"""One line of the metrics."""


@dataclass(frozen=True)
class Position:
    step: int
    """How many are done. With the settings, this gives the place in the data."""
    settings: Mapping[str, object]
    metrics: int
    """How many bytes of the metrics tell of those steps."""
    format: int = FORMAT

    def metadata(self) -> dict[str, str]:
        return {"netc.training": json.dumps(asdict(self))}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.plot = path / "curves.svg"
        self.failed_batch = path / "failed-batch.npz"
        self.failed_weights = path / "failed-weights.safetensors"
        self._files = (
            self.checkpoint,
            self.metrics,
            self.plot,
            self.failed_batch,
            self.failed_weights,
        )

    def saved(self, resume: bool, overwrite: bool) -> tuple[WeightFile, Position] | None:
        """The checkpoint to go on from. Refuses a folder with a run that it was not told about."""
        if resume and overwrite:
            raise NetcError("a run can be resumed or overwritten, but not both")
        if resume and self.checkpoint.exists():
            file = read_weights(self.checkpoint)
            return file, self._position(file)
        if not overwrite and (found := [x.name for x in self._files if x.exists()]):
            choice = "" if resume else "go on with --resume, "
            raise NetcError(
                f"{self.path} already has {', '.join(found)}: "
                f"{choice}start afresh with --overwrite, or choose another folder"
            )
        return None

    def _position(self, file: WeightFile) -> Position:
        try:
            fields = json.loads(file.metadata["netc.training"])
            if fields["format"] > FORMAT:
                raise NetcError(f"{self.checkpoint} is from a later netc: upgrade")
            return Position(int(fields["step"]), dict(fields["settings"]), int(fields["metrics"]))
        except (KeyError, ValueError, TypeError):
            raise NetcError(
                f"{self.checkpoint} holds weights, but no run to resume: give it as --weights"
            ) from None

    @contextmanager
    def locked(self) -> Generator[None]:
        """Keep a second trainer out. The system lifts the lock when its process ends."""
        from fcntl import LOCK_EX, LOCK_NB, flock

        make_folder(self.path)
        with self._writing(self.path):
            descriptor = open_descriptor(self.path, O_RDONLY)
        try:
            try:
                flock(descriptor, LOCK_EX | LOCK_NB)
            except BlockingIOError:
                raise NetcError(f"another process is training in {self.path}") from None
            except OSError:  # some network file systems have no locks
                pass
            yield
        finally:
            close(descriptor)

    def rewind(self, length: int) -> list[Record]:
        """Forget all that followed a checkpoint, and give the records that came before it."""
        with self._writing(self.path):
            stale = (
                self.failed_batch,
                self.failed_weights,
                self.plot,
                *self.path.glob(".netc-*.tmp"),
            )
            for file in stale:
                file.unlink(missing_ok=True)
            with self.metrics.open("a+b") as file:
                file.seek(0)
                lines = file.read(length).split(b"\n")[:-1]
                file.truncate(sum(len(line) + 1 for line in lines))
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            raise NetcError(f"{self.metrics} is damaged: move it away, and resume") from None

    def append(self, record: Record) -> None:
        """JSON has no NaN or infinity, so they are written as strings."""
        plain = {
            k: str(x) if isinstance(x, float) and not isfinite(x) else x for k, x in record.items()
        }
        with self._writing(self.metrics), self.metrics.open("ab") as file:
            file.write(json.dumps(plain).encode() + b"\n")

    def settled(self) -> int:
        """The length of the metrics, once all of them are on the disk."""
        with self._writing(self.metrics), self.metrics.open("ab") as file:
            fsync(file.fileno())
            return file.tell()

    def draw(self, title: str, records: list[Record]) -> None:
        write_atomically(self.plot, curves(title, records).encode())

    @contextmanager
    def _writing(self, path: Path) -> Generator[None]:
        try:
            yield
        except OSError as error:
            raise NetcError(f"can't write {path}: {error.strerror}") from error
