"""`netc new`"""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from .. import dsl
from ..graph.errors import NetcError
from . import options as o
from . import terminal
from .terminal import line

_START = """\
# A small image classifier. Shapes are one example's, channels first: the compiler adds the batch.

const channels = 3;  # override a const with --set channels=1
const size = 32;
const classes = 10;
const widths = [16, 32];

# A block owns its weights, and takes `c`, `h` and `w` from its argument.
block stage(x: [c, h, w], out: int) {
    x |> conv2d(out, 3, bias = false) as conv |> batch_norm as bn |> relu |> max_pool(2)
}

net NAME(image: [channels, size, size]) -> [classes] {
    image
    |> for width in widths { it |> stage(width) } as stages
    |> flatten
    |> dense(classes) as classifier
}

loss(logits) against (label: index<classes>) { cross_entropy(logits, label) }
"""


def new(
    name: Annotated[str, Argument(metavar="NAME", help="The file to write, with or without .net.")],
    json: o.Json = False,
) -> None:
    """Write NAME.net, a small net to start from."""
    from ..runtime.files import write_atomically

    path = Path(name.removesuffix(".net") + ".net")
    if path.name == ".net":
        raise NetcError("the net needs a name, as in `netc new tiny`")
    if os.path.lexists(path):
        raise NetcError(f"{path} exists: choose another name, or remove it")
    net = _usable(re.sub(r"\W+", "_", path.stem))
    write_atomically(path, _START.replace("NAME", net).encode())
    if json:
        terminal.json({"file": str(path), "net": net})
    else:
        line(f"wrote {path}; next: netc check {shlex.quote(str(path))}")


def _usable(name: str) -> str:
    """A file's name may be no name in the language, or one that the net needs, such as `dense`."""
    try:
        dsl.loads(_START.replace("NAME", name))
    except NetcError:
        return "model"
    return name
