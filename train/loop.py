"""The training loop: step, retry, evaluate, and keep a checkpoint."""

import signal
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from math import inf
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import NoReturn

import numpy as np

from ..graph.checksums import Checksum, culprit
from ..graph.errors import NetcError
from ..graph.guard import Outcome
from ..runtime.arrays import write_arrays
from ..runtime.weights import write_weights
from ..semantics.arrays import Array
from .batches import Batches
from .folder import Folder, Position, Record
from .settings import Corrupted
from .worker import Disagreement, Worker

SECONDS_BETWEEN_PLOTS = 10
MARGINAL = 32
"""Within so many thresholds, a failure's message says that rounding could be the cause."""


@dataclass
class Loop:
    """Every process runs it. Only process 0 writes."""

    worker: Worker
    batches: Batches
    folder: Folder
    settings: Mapping[str, object]
    """What a checkpoint records of the run, to refuse to go on with any other."""
    seconds_between_checkpoints: float
    progress: Callable[[Record], None]
    step: int = 0
    """How many are done."""
    records: list[Record] = field(default_factory=list[Record])
    _saved_at: float = field(default_factory=monotonic)
    _drawn_at: float = -inf

    def begin(self, position: Position | None) -> None:
        """A new run starts with a checkpoint, so that there always is one to resume."""
        self.step = position.step if position else 0
        if self._writes:
            if position is None:
                self._write(self.folder.checkpoint, self.worker.values(), metrics=0)
            self.records = self.folder.rewind(position.metrics if position else 0)

    def run(self) -> None:
        batches = self.batches
        with ThreadPoolExecutor(1, "netc-data") as reader, _deferred_signals() as signals:
            coming = reader.submit(batches.at, self.step)
            while self.step < batches.steps:
                batch, coming = coming.result(), reader.submit(batches.at, self.step + 1)
                self._advance(batch)
                if ends_epoch := self.step % batches.per_epoch == 0:
                    self._evaluate()
                due = monotonic() - self._saved_at >= self.seconds_between_checkpoints
                if ends_epoch or due or signals:
                    self._save()
                if signals:
                    self._draw()
                    raise KeyboardInterrupt
        self._draw()

    def _advance(self, batch: Mapping[str, Array]) -> None:
        try:
            outcome = self.worker.step(batch)
            if not outcome.applied:
                self._log("retry", self.step + 1, **_trouble(outcome))
                outcome = self.worker.step(batch)
        except Disagreement as error:  # their weights differ now, so none is saved
            message = (
                f"step {self.step + 1}: {error}\n  {self.folder.checkpoint} is the last good one"
            )
            raise Corrupted(message, self.step + 1) from None
        if not outcome.applied:
            self._fail(outcome)
        self.step += 1
        rate = float(batch["optimizer.rate"])
        self._log(
            "step", self.step, loss=outcome.loss, lr=rate, gradient_norm=outcome.gradient_norm
        )

    def _evaluate(self) -> None:
        sums = np.zeros(3)  # examples, loss, accuracy
        for size, batch in self.batches.held_out():
            sums += size * np.array([1, *self.worker.score(batch), np.nan][:3])
        examples, *totals = self.worker.gather(sums).sum(0).tolist()
        epoch = self.step // self.batches.per_epoch
        latest = takewhile(lambda x: x["epoch"] == epoch, reversed(self.records))
        scores = {"training_loss": fmean(x["loss"] for x in latest if x["event"] == "step")}
        if examples:
            scores["held_out_loss"] = totals[0] / examples
            if not np.isnan(totals[1]):
                scores["held_out_accuracy"] = totals[1] / examples
        self._log("epoch", self.step, **scores)

    def _fail(self, outcome: Outcome) -> NoReturn:
        """If a kernel is to blame, the weights are good. If not, they may be what overflows, and
        mustn't take the place of the checkpoint."""
        trouble, folder, blamed = _trouble(outcome), self.folder, _blamed(outcome)
        lines = [f"step {self.step + 1} failed twice, and was not applied: {trouble['reason']}"]
        if blamed:
            named = zip(("⟨dy, y⟩", "⟨dW, W⟩", "⟨dx, x⟩"), blamed.scalars, strict=True)
            scalars = "".join(f", {name} = {x:.7g}" for name, x in named if x is not None)
            lines.append(
                f"residual {blamed.residual:.3g}, threshold {blamed.threshold:.3g}{scalars}"
            )
            if blamed.residual < MARGINAL * blamed.threshold:
                lines.append(
                    "so small an excess may be rounding, if a sum has many equal terms, as over "
                    "flat images: --resume --no-checksums goes on"
                )
        else:
            lines.append("if training has diverged, lower --lr or set --clip")
        try:
            self._log("failure", self.step + 1, **trouble)
            if blamed:
                self._save()
            if self._writes:
                write_arrays(folder.failed_batch, self.batches.at(self.step, whole=True))
                if not blamed:
                    self._write(folder.failed_weights, self.worker.values(), metrics=0)
                self._draw()
            lines.append(f"the batch is in {folder.failed_batch}")
        except NetcError as error:  # the failure matters more than the full disk
            lines.append(str(error))
        lines.append(f"the last good checkpoint is {folder.checkpoint}")
        self.worker.leave()
        raise Corrupted(
            "\n  ".join(lines), self.step + 1, trouble.get("layer"), trouble.get("kernel")
        )

    def _log(self, event: str, step: int, **fields: object) -> None:
        epoch = (step - 1) // self.batches.per_epoch + 1
        self.records.append(record := {"event": event, "step": step, "epoch": epoch, **fields})
        if self._writes:
            self.folder.append(record)
        self.progress(record)

    def _save(self) -> None:
        if self._writes:
            values = self.worker.values()
            if spoilt := [name for name, x in values.items() if not np.isfinite(x).all()]:
                raise Corrupted(
                    f"the update of step {self.step} overflowed in {spoilt[0]}: lower --lr\n"
                    f"  the last good checkpoint is {self.folder.checkpoint}",
                    self.step,
                )
            self._write(self.folder.checkpoint, values, self.folder.settled())
            if monotonic() - self._drawn_at >= SECONDS_BETWEEN_PLOTS:
                self._draw()
        self._saved_at = monotonic()

    def _write(self, path: Path, values: Mapping[str, Array], metrics: int) -> None:
        program, data = self.batches.inference, self.batches.data
        write_weights(
            path,
            values,
            program.name,
            program.consts,
            preprocessing=data.preprocessing,
            classes=data.classes,
            metadata=Position(self.step, self.settings, metrics).metadata(),
        )

    def _draw(self) -> None:
        if self._writes:
            self.folder.draw(self.batches.inference.name, self.records)
            self._drawn_at = monotonic()

    @property
    def _writes(self) -> bool:
        return self.batches.process == 0


def _blamed(outcome: Outcome) -> Checksum | None:
    """A kernel isn't to blame for operands that had overflowed already."""
    first = culprit(outcome.checksums)
    return first if first and first.threshold < inf else None


def _trouble(outcome: Outcome) -> Record:
    if blamed := _blamed(outcome):
        kernels = blamed.kernel.split("=")
        what = f"the kernels for {' and '.join(kernels)} disagree"
        what = what if kernels[1:] else f"the kernel for {blamed.kernel} gave a wrong result"
        return {"reason": f"{what} in {blamed.layer}", **asdict(blamed)}
    first = culprit(outcome.checksums)
    where = f", and values are first out of range in {first.layer}" if first else ""
    sizes = f"the loss is {outcome.loss:g} and the gradient's norm {outcome.gradient_norm:g}"
    return {"reason": sizes + where}


@contextmanager
def _deferred_signals() -> Generator[list[int]]:
    """Note an interrupt or a request to end, for the loop to act on between steps.

    A second one has its usual effect.
    """
    received: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    usual = {x: signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM) if main}
    usual = {x: handler for x, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in usual:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
