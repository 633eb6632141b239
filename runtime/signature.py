"""What a module takes and returns, read from its text."""

# The bindings' stubs are incomplete.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportAttributeAccessIssue=false

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..graph.errors import NetcError
from ..graph.types import Shape
from ..semantics.arrays import Array

ELEMENTS: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Slot:
    """An argument or a result of a module."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def read_signature(text: str) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
    """The arguments and the results of `@main`."""
    with mlir.make_ir_context():
        try:
            module = ir.Module.parse(text)
        except ir.MLIRError as error:
            raise NetcError(f"this is not a valid StableHLO module: {error}") from None
        symbols = ir.SymbolTable(module.operation)
        if "main" not in symbols:
            raise NetcError("the module has no function called @main")
        main = symbols["main"]
        return (
            _slots("argument", main.type.inputs, main.attributes, "arg_attrs"),
            _slots("result", main.type.results, main.attributes, "res_attrs"),
        )


def _slots(what: str, types: Sequence[Any], attributes: Any, key: str) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    for number, tensor in enumerate(types):
        named = key in attributes and "netc.name" in attributes[key][number]
        name = attributes[key][number]["netc.name"].value if named else f"{what} {number}"
        static = isinstance(tensor, ir.RankedTensorType) and tensor.has_static_shape
        element: Any = str(tensor.element_type) if static else None
        if element not in ELEMENTS:
            raise NetcError(f"{name} is {tensor}, not reals, integers or bools of a fixed shape")
        slots.append(Slot(name, tuple(tensor.shape), ELEMENTS[element]))
    return tuple(slots)


def fitted(slots: Sequence[Slot], arrays: Sequence[Array]) -> list[Array]:
    """The arrays, if each is just what its slot takes: an engine may check only their bytes."""
    if len(arrays) != len(slots):
        raise NetcError(f"the module takes {len(slots)} arguments, not {len(arrays)}")
    given = [np.asarray(array) for array in arrays]
    for slot, array in zip(slots, given, strict=True):
        if (array.shape, array.dtype) != (slot.shape, slot.dtype):
            raise NetcError(f"{slot.name} must be {slot}, not {array.dtype}{list(array.shape)}")
    return given
