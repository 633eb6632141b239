"""The choices that a user makes about compiling and running, named where all can import them."""

from typing import Literal

Target = Literal["portable", "cpu", "gpu"]
DType = Literal["f32", "f64"]
Engine = Literal["xla", "iree", "reference"]
