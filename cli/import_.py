"""`netc import`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..api.importing import destinations, import_onnx
from ..graph.errors import NetcError
from ..graph.graph import declaration
from . import options as o
from . import terminal
from .terminal import line


def import_(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="NAME.net", help="The weights go beside it.")
    ],
    no_batch: Annotated[
        bool, Option("--no-batch", help="Take each whole tensor as one example.")
    ] = False,
    sizes: Annotated[
        list[str] | None,
        Option("--size", metavar="NAME=N", help="Fix a symbolic size of the inputs."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the two files if they exist.")] = False,
    json: o.Json = False,
) -> None:
    """Translate an ONNX model into a net's source and its weights."""
    for file in destinations(output, force):
        o.protect(file, model)
    fixed = dict(map(_size, sizes or []))
    imported = import_onnx(model, batch=not no_batch, sizes=fixed, name=output.stem)
    source, weights = imported.save(output, force=force)
    program = imported.net.program()
    inputs = {declaration(x).name: str(x.type) for x in program.inputs}
    outputs = {name: str(x.type) for name, x in program.outputs.items()}
    tensors, values = len(imported.weights), sum(x.size for x in imported.weights.values())
    if json:
        files = {"source": str(source), "weights": str(weights)}
        types = {"inputs": inputs, "outputs": outputs}
        counts = {"tensors": tensors, "values": values}
        terminal.json({**files, **types, **counts, "cautions": list(imported.cautions)})
    else:
        takes, gives = (", ".join(map(": ".join, x.items())) for x in (inputs, outputs))
        line(f"wrote {source}: {imported.net.name}({takes}) -> ({gives})")
        line(f"wrote {weights}: {tensors} tensors, {values:,} values")
        for caution in imported.cautions:
            line(f"caution: {caution}", stderr=True)


def _size(setting: str) -> tuple[str, int]:
    name, equals, value = setting.rpartition("=")
    if not equals or not value.strip().isdecimal() or len(value) > 20:
        raise NetcError(f"--size takes NAME=N, with a positive integer, not {setting}")
    return name.strip(), int(value)
