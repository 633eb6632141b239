"""`Net.train`"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ..graph.errors import NetcError
from ..graph.modes import objective
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, choose
from ..graph.origin import is_under
from ..graph.text import text_of
from ..train.settings import BATCH, Cluster, Schedule, Settings
from .choices import as_optimizer, whole

if TYPE_CHECKING:
    from ..convert.fitting import LoadedWeights
    from ..runtime.weights import WeightFile
    from ..semantics import Array
    from ..train.folder import Position, Record
    from ..train.sources import Data
    from ..train.worker import Worker
    from .net import Net
    from .weights import Weights


@dataclass(frozen=True)
class Run:
    """A finished run."""

    checkpoint: Path
    steps: int
    epochs: list[Record] = field(repr=False)
    """The metrics of each."""
    weights: dict[str, Array] = field(repr=False)

    @property
    def accuracy(self) -> float | None:
        """On the held-out examples, at the end."""
        return self.epochs[-1].get("held_out_accuracy") if self.epochs else None


def train(
    net: Net,
    data: Data,
    out: str | os.PathLike[str],
    *,
    held_out: Data | float | None = None,
    epochs: int = Settings.epochs,
    batch: int | None = None,
    optimizer: Optimizer | Method = "adamw",
    lr: float | None = None,
    schedule: Schedule = Settings.schedule,
    warmup: float = Settings.warmup,
    flip: bool = False,
    crop: int = 0,
    seed: int = 0,
    dtype: DType = "f32",
    weights: Weights | None = None,
    reset: Collection[str] = (),
    checksums: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_every: float = 60.0,
    device: str | None = None,
    devices: int = 1,
    cluster: Cluster | None = None,
    progress: Callable[[Record], None] = lambda _: None,
) -> Run:
    """Train on the data, and keep a checkpoint, the metrics and a plot in the folder `out`.

    `progress` is given each record of the metrics as it is made, after one that describes the run.
    Raises `Corrupted` if a step fails twice. docs/training.md has the rest.
    """
    from ..runtime.arrays import REAL_DTYPES, checked
    from ..runtime.memory import footprint
    from ..runtime.weights import initialise
    from ..train.batches import Batches
    from ..train.data import open_data
    from ..train.folder import Folder
    from ..train.loop import Loop
    from ..train.worker import Job, Worker

    rule = as_optimizer(optimizer)
    if lr is not None and rule.lr is not None:
        raise NetcError("give lr once: to the Optimizer, or else to train")
    rule = rule if lr is None else replace(rule, lr=lr)
    size = BATCH if batch is None else batch
    whole(epochs=(epochs, 1), batch=(size, 1), crop=(crop, 0), seed=(seed, 0), devices=(devices, 1))
    choose(schedule=(schedule, Schedule), dtype=(dtype, DType))
    if not 0 <= warmup < 1:
        raise NetcError(f"warmup is a share of the steps, in [0, 1): not {warmup}")
    if not checkpoint_every >= 0:
        raise NetcError(f"checkpoint_every is a number of seconds, and can't be {checkpoint_every}")
    settings = Settings(epochs, size, rule, schedule, warmup, flip, crop, seed, dtype)
    process, processes = (cluster.process, cluster.processes) if cluster else (0, 1)
    graph, real = net.graph("train", replace(rule, lr=None)), REAL_DTYPES[dtype]
    folder = Folder(Path(out))
    saved = folder.saved(resume, overwrite)

    start = (
        _start(net, weights, reset, settings) if saved is None else _resumed(net, saved[0], dtype)
    )
    declared = graph.taking("input", "target")
    default_loss = net.source.loss is None
    dataset = open_data(
        declared, data, held_out, seed, start.preprocessing, start.classes, default_loss
    )
    shares = devices * processes
    if batch is None:
        settings = replace(
            settings, batch=max(min(BATCH, len(dataset.train)) // shares, 1) * shares
        )
    if settings.batch % shares:
        raise NetcError(f"a batch of {settings.batch} doesn't divide among {shares} devices")
    graph.check_batch(settings.batch)
    footprint(graph, real().itemsize, True).require(settings.batch // processes)
    batches = Batches(dataset, settings, net.program(True), net.program(), process, processes)

    frozen = net.program().frozen
    identity = settings.flat() | {
        "freeze": sorted(frozen),
        "net": f"{zlib.crc32(text_of(objective(batches.training)).encode()):08x}",
        "data": f"{dataset.fingerprint:08x}",
    }
    identity = json.loads(json.dumps(identity, default=lambda x: x.item()))  # numpy's numbers too
    slots = graph.taking("optimizer")
    if saved:
        _check_same_run(folder.path, saved[1], identity, batches.steps)
        moments = {name: x for name, x in saved[0].tensors.items() if name not in start.tensors}
    else:
        moments = initialise(slots, seed)
    values = start.tensors | checked("optimizer state", slots, moments, real)

    classifies = dataset.labelled or default_loss
    job = Job(
        net.source, frozen, rule, settings.batch, dtype, checksums, classifies, device, devices
    )
    with ExitStack() as stack:
        if process == 0:
            stack.enter_context(folder.locked())
            folder.saved(resume, overwrite)  # another run may have begun while the data was read
        if cluster:
            from ..train.cluster import Remote

            worker = cast("Worker", remote := Remote(job, cluster))
            stack.callback(remote.close)
            _check_same_start(worker, (identity, saved and saved[1].step, checksums), values)
        else:
            worker = Worker(job)
        worker.load(values)
        loop = Loop(worker, batches, folder, identity, checkpoint_every, progress)
        loop.begin(saved[1] if saved else None)
        progress({
            "event": "start", "step": loop.step, "steps": batches.steps, "batch": settings.batch,
            "examples": len(dataset.train), "held_out": len(dataset.held_out),
            "drawn": list(start.fresh), "device": worker.describe(),
        })  # fmt: skip
        loop.run()
        trained = worker.values()
        worker.leave()
    history = [x for x in loop.records if x["event"] == "epoch"]
    return Run(
        folder.checkpoint, loop.step, history, {x.name: trained[x.name] for x in net.weights}
    )


def _start(
    net: Net, weights: Weights | None, reset: Collection[str], settings: Settings
) -> LoadedWeights:
    from ..runtime.weights import initialise

    paths = [reset] if isinstance(reset, str) else list(reset)
    if weights is None:
        if paths:
            raise NetcError("--reset draws part of --weights afresh, and there are none")
        return net.open_weights(net.init(settings.seed), settings.dtype)
    net.freeze(*paths)  # which refuses a path with no weights under it
    given = net.open_weights(weights, settings.dtype, new_head=True, seed=settings.seed)
    again = [x for x in net.weights if x.initialiser and any(is_under(x.name, p) for p in paths)]
    drawn = initialise(again, settings.seed)
    tensors, fresh = given.tensors | drawn, tuple(dict.fromkeys([*given.fresh, *drawn]))
    return net.open_weights(replace(given, tensors=tensors, fresh=fresh), settings.dtype)


def _resumed(net: Net, file: WeightFile, dtype: DType) -> LoadedWeights:
    from ..runtime.weights import check_consts

    check_consts("the checkpoint", file.consts, net.consts)
    tensors = {name: x for name, x in file.tensors.items() if not name.startswith("optimizer.")}
    loaded = net.open_weights(tensors, dtype)
    return replace(loaded, preprocessing=file.preprocessing, classes=file.classes)


def _check_same_run(folder: Path, saved: Position, ours: Mapping[str, Any], steps: int) -> None:
    """Only the number of epochs may change."""
    fingerprints = {"net": "another net", "data": "other data, or another part of it held out"}
    differing = [
        fingerprints.get(key, f"{key} {x}, not {ours[key]}")
        for key, x in saved.settings.items()
        if key != "epochs" and ours.get(key, x) != x
    ]
    if differing:
        raise NetcError(
            f"the run in {folder} had {'; '.join(differing)}. Resume it as it began, "
            "or start another with its checkpoint as --weights"
        )
    if saved.step > steps:
        raise NetcError(f"the run in {folder} is past {ours['epochs']} epochs already")


def _check_same_start(worker: Worker, plan: object, values: Mapping[str, Array]) -> None:
    import numpy as np

    crc = 0
    for x in values.values():
        crc = zlib.crc32(x.tobytes(), crc)
    found = worker.gather(np.array([zlib.crc32(json.dumps(plan).encode()), crc], np.float64))
    if (found != found[0]).any():
        worker.leave()
        raise NetcError(
            "the processes differ in their options, net, data or weights. "
            "To resume, each needs the same checkpoint in its --out folder"
        )
