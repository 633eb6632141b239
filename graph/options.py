"""The choices that a user makes about compiling and running, named where all can import them."""

from typing import Literal

Target = Literal["portable", "cpu", "gpu"]
DType = Literal["f32", "f64", "tf32", "bf16"]
"""`tf32` and `bf16` are float32, but for the operands of convs and dots."""
Engine = Literal["xla", "iree", "reference"]
Batch = int | Literal["any"]
