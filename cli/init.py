"""`netc init`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..graph.errors import NetcError
from . import options as o
from . import terminal
from .terminal import line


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
    o.protect(output, *source.source.texts)
    if output.is_file() and output.stat().st_size and not force:
        raise NetcError(f"{output} exists, and may hold trained weights: --force replaces it")
    weights = source.init(seed)
    source.save_weights(weights, output)
    values = sum(x.size for x in weights.values())
    if json:
        terminal.json({"file": str(output), "tensors": len(weights), "values": values})
    else:
        line(f"wrote {output}: {len(weights)} tensors, {values:,} values")
