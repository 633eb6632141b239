"""`netc train`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from typer import Option

from ..graph.errors import NetcError
from ..graph.optimizers import Optimizer
from ..train.settings import BATCH, HELD_OUT, PEAK_RATES, Cluster, Corrupted, Schedule, Settings
from . import options as o
from . import terminal
from .check import warn

if TYPE_CHECKING:
    from ..train.folder import Record

INTERRUPTED = 130
_RATES = ", ".join(f"{rate} for {method}" for method, rate in PEAK_RATES.items())


def _in(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def train(
    net: o.Source,
    data: Annotated[
        Path,
        _in(
            "Data",
            "A .npz file, or a folder: of .npy files, of a folder of photos for each class, "
            "or of CIFAR-10's binary batches.",
            metavar="PATH",
        ),
    ],
    out: Annotated[Path, _in("The run", "For the checkpoint, metrics and plot.", metavar="DIR")],
    held_out: Annotated[
        str | None,
        _in(
            "Data",
            f"Other data, or a share of --data. By default its own, or else {HELD_OUT}.",
            metavar="PATH|SHARE",
        ),
    ] = None,
    flip: Annotated[bool, _in("Data", "Mirror half of the images.", "--flip")] = False,
    crop: Annotated[int, _in("Data", "Move images by up to so many pixels.")] = 0,
    epochs: Annotated[int, _in("Training", "Passes over the data.")] = Settings.epochs,
    batch: Annotated[int | None, _in("Training", f"Of all devices. By default {BATCH}.")] = None,
    optimizer: o.Method = "adamw",
    lr: Annotated[float | None, _in("Training", f"The peak rate. By default {_RATES}.")] = None,
    schedule: Annotated[Schedule, _in("Training", "The rate after warm-up.")] = Settings.schedule,
    warmup: Annotated[float, _in("Training", "A share of all steps.")] = Settings.warmup,
    momentum: o.Momentum = Optimizer.momentum,
    nesterov: o.Nesterov = False,
    weight_decay: o.Decay = 0.0,
    clip: o.Clip = None,
    weights: o.Weights = None,
    reset: Annotated[
        list[str] | None, _in("Training", "Draw these of --weights afresh.", metavar="PATH")
    ] = None,
    freeze: o.Freeze = None,
    resume: Annotated[bool, _in("The run", "Go on, if DIR has a run.", "--resume")] = False,
    overwrite: Annotated[bool, _in("The run", "Replace DIR's run.", "--overwrite")] = False,
    checkpoint_every: Annotated[
        float, _in("The run", "Besides at the end of each epoch.", metavar="SECONDS")
    ] = 60.0,
    checksums: Annotated[bool, _in("The run", "Guard every conv and matrix product.")] = True,
    device: Annotated[str | None, _in("Devices", "cpu or gpu.", metavar="NAME")] = None,
    devices: Annotated[int, _in("Devices", "How many, for each process.")] = 1,
    coordinator: Annotated[
        str | None, _in("Devices", "Where process 0 of several listens.", metavar="HOST:PORT")
    ] = None,
    processes: Annotated[int | None, _in("Devices", "How many train together.")] = None,
    process: Annotated[int | None, _in("Devices", "This one's number, from 0.")] = None,
    seed: o.Seed = 0,
    dtype: o.DType = "f32",
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Train a net, with checksums on its kernels and a checkpoint that resumes exactly."""
    from ..api.training import train as train_net

    cluster = None
    if coordinator is not None and processes is not None and process is not None:
        cluster = Cluster(coordinator, processes, process)
    elif (coordinator, processes, process) != (None, None, None):
        raise NetcError("--coordinator, --processes and --process go together")
    source = o.loaded(net, consts, freeze, weights)
    warn(source.source.warnings())
    display = _Display(quiet=json)
    try:
        run = train_net(
            source,
            data,
            out,
            held_out=_share_or_path(held_out),
            epochs=epochs,
            batch=batch,
            optimizer=Optimizer(optimizer, lr, weight_decay, clip, momentum, nesterov),
            schedule=schedule,
            warmup=warmup,
            flip=flip,
            crop=crop,
            seed=seed,
            dtype=dtype,
            weights=weights,
            reset=reset or (),
            checksums=checksums,
            resume=resume,
            overwrite=overwrite,
            checkpoint_every=checkpoint_every,
            device=device,
            devices=devices,
            cluster=cluster,
            progress=display.show,
        )
    except Corrupted as error:
        display.close()
        if json:
            where = {"step": error.step, "layer": error.layer, "kernel": error.kernel}
            terminal.json({"status": "corrupted", **where, "message": str(error)})
        terminal.line(f"error: {error}", stderr=True)
        raise typer.Exit(terminal.EXIT["unfaithful"]) from None
    except KeyboardInterrupt:
        display.close()
        terminal.line("interrupted: go on with --resume", stderr=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        display.close()
    if json:
        found = {"checkpoint": str(run.checkpoint), "steps": run.steps, "accuracy": run.accuracy}
        terminal.json({"status": "trained", **found, "epochs": run.epochs})
    else:
        terminal.line(f"the weights of step {run.steps:,} are in {run.checkpoint}")


def _share_or_path(text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


class _Display:
    """A line for each epoch, and on a terminal a bar beneath them."""

    def __init__(self, quiet: bool) -> None:
        console = Console(stderr=True)
        self._quiet = quiet
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("compiling")

    def show(self, record: "Record") -> None:
        match record["event"]:
            case "start":
                self._say(
                    f"training on {record['device']}: {record['examples']:,} examples in batches "
                    f"of {record['batch']:,}, and {record['held_out']:,} held out"
                )
                if record["step"]:
                    self._say(f"resuming after step {record['step']:,} of {record['steps']:,}")
                if layers := dict.fromkeys(x.rpartition(".")[0] or x for x in record["drawn"]):
                    self._say(f"drawn afresh: {', '.join(layers)}")
                self._bar.reset(self._task, total=record["steps"], completed=record["step"])
                self._bar.start()
            case "step":
                loss = f"loss {record['loss']:.4f}"
                self._bar.update(self._task, completed=record["step"], description=loss)
            case "epoch":
                text = f"epoch {record['epoch']:<3} loss {record['training_loss']:.4f}"
                if "held_out_loss" in record:
                    text += f"   held out: loss {record['held_out_loss']:.4f}"
                if "held_out_accuracy" in record:
                    text += f", accuracy {record['held_out_accuracy']:.2%}"
                self._say(text)
            case "retry":
                text = f"step {record['step']:,} is tried again: {record['reason']}"
                self._above_bar(text, "yellow", stderr=True)
            case _:
                pass

    def _say(self, text: str) -> None:
        if not self._quiet:
            self._above_bar(text)

    def _above_bar(self, text: str, style: str = "", *, stderr: bool = False) -> None:
        shown = self._bar.live.is_started
        self.close()
        terminal.line(text, style, stderr=stderr)
        if shown:
            self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
