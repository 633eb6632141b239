"""`netc verify`"""

from typing import Annotated

import typer
from typer import Option

from ..graph.optimizers import Optimizer
from ..graph.options import Target
from . import options as o
from . import terminal


def verify(
    net: o.Source,
    batch: Annotated[int | None, Option(help="By default, that of --input, or else 4.")] = None,
    mode: o.Mode = "infer",
    target: Annotated[
        Target | None, Option(help="By default, both portable and the device's.")
    ] = None,
    dtype: o.DType = "f32",
    weights: o.Weights = None,
    input: o.Input = None,
    seed: o.Seed = 0,
    optimizer: o.Method = "sgd",
    lr: o.Rate = None,
    momentum: o.Momentum = Optimizer.momentum,
    nesterov: o.Nesterov = False,
    weight_decay: o.Decay = 0.0,
    clip: o.Clip = None,
    freeze: o.Freeze = None,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Test that the compiled net computes its denotation, on this device."""
    from ..runtime.arrays import read_arrays
    from .report import show_report

    rule = o.optimizer_for(mode, Optimizer(optimizer, lr, weight_decay, clip, momentum, nesterov))
    report = o.loaded(net, consts, freeze).verify(
        batch,
        mode=mode,
        target=target,
        dtype=dtype,
        optimizer=rule,
        weights=weights,
        inputs=read_arrays(input) if input else None,
        seed=seed,
    )
    if json:
        terminal.json(report.to_dict())
    else:
        show_report(report)
    raise typer.Exit(terminal.EXIT[report.verdict])
