"""The choices that a user makes about compiling and running, named where all can import them."""

from typing import Literal, get_args

from .errors import NetcError

Target = Literal["portable", "cpu", "gpu"]
DType = Literal["f32", "f64", "tf32", "bf16"]
"""`tf32` and `bf16` are float32, but for the operands of convs and dots."""
Engine = Literal["xla", "iree", "reference"]
Batch = int | Literal["any"]


def choose(**options: tuple[object, object]) -> None:
    """Each option comes with the `Literal` that it must be one of."""
    for name, (value, choices) in options.items():
        if value not in get_args(choices):
            raise NetcError(f"{name} can't be {value!r}: choose {', '.join(get_args(choices))}")
