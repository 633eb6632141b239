"""The commands."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..graph.errors import NetcError
from ..graph.optimizers import Optimizer
from ..graph.options import Engine, Target
from . import options as o
from . import show, terminal

EXIT = {"faithful": 0, "unfaithful": 1, "bad input": 2, "inconclusive": 3}

app = typer.Typer(
    help="Compile neural nets to StableHLO, and verify that the code computes their meaning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app(prog_name="netc")
    except NetcError as error:
        show.error(error)
        sys.exit(EXIT["bad input"])


@app.command()
def check(
    net: o.Source,
    depth: Annotated[
        int | None, Option(min=1, help="List layers down to this many path segments.")
    ] = None,
    freeze: o.Freeze = None,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Type-check a net, and list its layers, shapes, parameters and multiply-adds."""
    summary = o.loaded(net, consts, freeze).check()
    if json:
        terminal.json(summary.to_dict())
    else:
        show.summary(summary, depth)


@app.command("compile")
def compile_(
    net: o.Source,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, standard output.")
    ] = None,
    batch: Annotated[int, Option(help="The number of examples.")] = 1,
    mode: o.Mode = "infer",
    target: Annotated[Target, Option(help="Plain ops, or ops tuned for a device.")] = "portable",
    dtype: o.DType = "f32",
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
    """Write a net as a StableHLO module."""
    from ..runtime.files import write_atomically

    rule = o.optimizer_for(mode, Optimizer(optimizer, lr, weight_decay, clip, momentum, nesterov))
    source = o.loaded(net, consts, freeze)
    module = source.lower(batch, mode=mode, target=target, dtype=dtype, optimizer=rule)
    if output:
        write_atomically(output, module.text.encode())
    show.module(module, output, json)


@app.command()
def init(
    net: o.Source,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A safetensors file.")],
    seed: o.Seed = 0,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Draw a net's initial weights."""
    source = o.loaded(net, consts)
    if output.is_file() and output.stat().st_size and not force:
        raise NetcError(f"{output} exists, and may hold trained weights: --force replaces it")
    weights = source.init(seed)
    source.save_weights(weights, output)
    values = sum(x.size for x in weights.values())
    if json:
        terminal.json({"file": str(output), "tensors": len(weights), "values": values})
    else:
        terminal.line(f"wrote {output}: {len(weights)} tensors, {values:,} values")


@app.command()
def run(
    net: o.Source,
    weights: Annotated[Path, Option(metavar="FILE", help="A safetensors file.")],
    input: Annotated[Path, Option(metavar="FILE", help="A .npy file, or a .npz file by name.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .npy or .npz file.")
    ] = None,
    engine: Annotated[Engine, Option(help="`reference` is the denotation.")] = "xla",
    dtype: o.DType = "f32",
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Run a net on the GPU if there is one, and otherwise on the CPU."""
    from ..runtime.arrays import read_arrays, write_arrays

    for source in (weights, input):
        if output and output.resolve() == source.resolve():
            raise NetcError(f"writing the output to {output} would destroy one of the inputs")
    model = o.loaded(net, consts).compile(weights, engine=engine, dtype=dtype)
    given = read_arrays(input)
    outputs = model.outputs(**given) if isinstance(given, Mapping) else model.outputs(given)
    if output:
        write_arrays(output, outputs)
    show.outputs(outputs, model.device, output, json)


@app.command()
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
        show.report(report)
    raise typer.Exit(EXIT[report.verdict])
