"""`netc run`"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..graph.errors import NetcError
from ..graph.options import Engine
from . import options as o
from . import terminal
from .terminal import line

if TYPE_CHECKING:
    from ..semantics import Array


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
    _show(outputs, model.device, output, json)


def _show(values: "Mapping[str, Array]", device: str, file: Path | None, as_json: bool) -> None:
    if as_json:
        content = (
            {"file": str(file)} if file else {"outputs": {k: x.tolist() for k, x in values.items()}}
        )
        terminal.json({"device": device, **content})
        return
    line(f"ran on {device}")
    for name, x in values.items():
        heading = f"{name}: {x.dtype}{list(x.shape)}"
        line(f"wrote {heading} to {file}" if file else f"{heading}\n{x}")
