"""The arguments and options that several commands share."""

from collections.abc import Sequence
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..api.net import Net
from ..api.photos import read_photos
from ..api.weights import configured
from ..dsl import load, parse_const
from ..graph import modes, optimizers, options
from ..graph.errors import NetcError

if TYPE_CHECKING:
    from ..runtime.photos import Preprocessing
    from ..semantics import Array

_TRAINING = "Training"

Source = Annotated[str, Argument(metavar="NET", help="A .net file, or a bundled net's name.")]
Consts = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Override a const.")
]
Json = Annotated[bool, Option("--json", help="Report in JSON.")]
Seed = Annotated[int, Option(help="The seed of every random draw.")]
WEIGHTS = Option(metavar="FILE", help="A safetensors file, hf:ORG/NAME, or a checkpoint's .toml.")
Weights = Annotated[str | None, WEIGHTS]
Mode = Annotated[modes.Mode, Option(help="Inference, gradients, or a whole training step.")]
DType = Annotated[options.DType, Option(help="The type of reals.")]
Engine = Annotated[options.Engine, Option(help="What runs it. `reference` is the denotation.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, gpu, or a PJRT plugin's name or path.")
]

Method = Annotated[optimizers.Method, Option(help="The update rule.", rich_help_panel=_TRAINING)]
Rate = Annotated[
    float | None,
    Option(help="A constant rate, in place of an argument.", rich_help_panel=_TRAINING),
]
Momentum = Annotated[float, Option(help="For --optimizer momentum.", rich_help_panel=_TRAINING)]
Nesterov = Annotated[
    bool, Option("--nesterov", help="For --optimizer momentum.", rich_help_panel=_TRAINING)
]
Decay = Annotated[float, Option(help="Decoupled under adamw.", rich_help_panel=_TRAINING)]
Clip = Annotated[
    float | None, Option(help="The gradient's largest global norm.", rich_help_panel=_TRAINING)
]
Freeze = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Keep these params and statistics.", rich_help_panel=_TRAINING),
]


def loaded(
    source: str,
    settings: list[str] | None,
    frozen: list[str] | None = None,
    weights: str | Path | None = None,
) -> Net:
    """The net with the consts of `--set`, and for the rest those that `--weights` declares."""
    consts: dict[str, object] = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals:
            raise NetcError(f"--set takes NAME=VALUE, not {setting}")
        consts[name.strip()] = parse_const(value)
    read = load(source, consts)
    net = Net(configured(read, weights) if weights else read)
    return net.freeze(*frozen) if frozen else net


def examples(
    net: Net, paths: Sequence[Path], preprocessing: "Preprocessing | None"
) -> "Array | dict[str, Array]":
    """What `--input` names: photos, or one file of arrays, in which integer images are pixels."""
    from ..runtime.arrays import read_arrays
    from ..runtime.photos import is_photo
    from ..train.data import normalised

    if all(map(is_photo, paths)):
        return read_photos(net, paths, preprocessing)
    if len(paths) > 1:
        raise NetcError("--input takes several photos, but only one .npy or .npz file")
    arrays = read_arrays(paths[0])
    if not preprocessing:
        return arrays
    inputs = {x.name: x for x in net.graph("infer").taking("input")}
    if not isinstance(arrays, dict):
        return normalised(next(iter(inputs.values())), arrays, preprocessing)
    return {
        name: normalised(inputs[name], x, preprocessing) if name in inputs else x
        for name, x in arrays.items()
    }


def protect(output: Path | None, *inputs: str | Path, weights: str | None = None) -> None:
    """Refuse to write over a file that the command reads."""
    if output and weights:
        from ..convert.checkpoint import find_checkpoint

        inputs += (weights, find_checkpoint(weights).weights)
    if output and any(realpath(output) == realpath(x) for x in inputs):
        raise NetcError(f"writing the output to {output} would destroy one of the inputs")


def optimizer_for(mode: modes.Mode, optimizer: optimizers.Optimizer) -> optimizers.Optimizer:
    if mode != "train" and optimizer != optimizers.Optimizer():
        raise NetcError(f"an optimizer's options need --mode train, not --mode {mode}")
    return optimizer
