"""`netc run`"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..api.weights import open_weights
from ..graph.errors import NetcError
from ..graph.types import REAL
from . import options as o
from . import terminal
from .terminal import line, table

if TYPE_CHECKING:
    from ..convert.fitting import Guess
    from ..semantics import Array

Ranking = list[tuple[str, "list[Guess]"]]
"""Each example's name, and its likeliest classes."""


def run(
    net: o.Source,
    weights: Annotated[str, o.WEIGHTS],
    input: Annotated[
        list[Path],
        Option(metavar="FILE", help="A .npy, a .npz by name, or a photo (repeatable)."),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .npy or .npz file.")
    ] = None,
    top: Annotated[
        int | None,
        Option(min=0, help="How many classes to list: 5 for photos or named classes, or else 0."),
    ] = None,
    tap: Annotated[
        list[str] | None, Option(metavar="PATH", help="Also give this layer's output.")
    ] = None,
    engine: o.Engine = "xla",
    device: o.Device = None,
    dtype: o.DType = "f32",
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Run a net: by default on the GPU if there is one, and otherwise on the CPU."""
    import numpy as np

    from ..runtime.arrays import write_arrays
    from ..runtime.photos import is_photo

    source = o.loaded(net, consts, weights=weights)
    o.protect(output, *source.source.texts, *input, weights=weights)
    outputs = source.program().outputs
    classifies = [(x.rank, x.type.kind) for x in outputs.values()] == [(1, REAL)]
    if top and not classifies:
        raise NetcError(f"--top needs a net that gives one vector of logits, unlike {source.name}")

    loaded = open_weights(source, weights, dtype)
    given = o.examples(source, input, loaded.preprocessing)
    model = source.compile(loaded, engine=engine, device=device, dtype=dtype, taps=tap or ())
    results = model.outputs(**given) if isinstance(given, Mapping) else model.outputs(given)
    if output:
        write_arrays(output, results)

    photos = is_photo(input[0])
    top = 5 * (classifies and (photos or bool(loaded.classes))) if top is None else top
    ranking: Ranking = []
    if top:
        (name,) = outputs
        for i, logits in enumerate(np.atleast_2d(results[name])):
            ranking.append((str(input[i]) if photos else f"example {i}", loaded.top(logits, top)))
        if not output and not json:
            del results[name]
    (_report if json else _show)(model.device, results, ranking, output)


def _report(
    device: str, values: "Mapping[str, Array]", ranking: Ranking, file: Path | None
) -> None:
    top = [{"input": name, "classes": [x._asdict() for x in guesses]} for name, guesses in ranking]
    arrays = (
        {"file": str(file)} if file else {"outputs": {k: x.tolist() for k, x in values.items()}}
    )
    terminal.json({"device": device, **({"top": top} if top else {}), **arrays})


def _show(device: str, values: "Mapping[str, Array]", ranking: Ranking, file: Path | None) -> None:
    line(f"ran on {device}")
    for example, guesses in ranking:
        line()
        rows = [(f"{x.probability:.1%}", str(x.number), x.name or "") for x in guesses]
        table(("probability", "class", example), rows, ">><")
    for name, x in values.items():
        heading = f"{name}: {x.dtype}{list(x.shape)}"
        line(f"wrote {heading} to {file}" if file else f"{heading}\n{x}")
