"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..api.net import Net, load
from ..dsl import parse_const
from ..graph import modes, optimizers, options
from ..graph.errors import NetcError

_TRAINING = "Training"

Source = Annotated[str, Argument(metavar="NET", help="A .net file, or a bundled net's name.")]
Consts = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Override a const.")
]
Json = Annotated[bool, Option("--json", help="Report in JSON.")]
Seed = Annotated[int, Option(help="The seed of every random draw.")]
Weights = Annotated[Path | None, Option(metavar="FILE", help="A safetensors file.")]
Input = Annotated[
    Path | None, Option(metavar="FILE", help="A .npy file, or a .npz file of inputs by name.")
]
Mode = Annotated[modes.Mode, Option(help="Inference, gradients, or a whole training step.")]
DType = Annotated[options.DType, Option(help="The type of reals.")]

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


def loaded(source: str, settings: list[str] | None, frozen: list[str] | None = None) -> Net:
    consts: dict[str, object] = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals:
            raise NetcError(f"--set takes NAME=VALUE, not {setting}")
        consts[name.strip()] = parse_const(value)
    net = load(source, **consts)
    return net.freeze(*frozen) if frozen else net


def optimizer_for(mode: modes.Mode, optimizer: optimizers.Optimizer) -> optimizers.Optimizer:
    if mode != "train" and optimizer != optimizers.Optimizer():
        raise NetcError(f"an optimizer's options need --mode train, not --mode {mode}")
    return optimizer
