"""Which of a module's products does a device compute in TF32, and which of them allow it?

TF32 keeps 10 bits of an operand's fraction. So each product runs alone, at its real shapes, on
ones, on 1 + 2⁻¹² and on 1 + 2⁻¹⁰: under TF32 the second gives what the first does, and the third
doesn't.
"""

from functools import cache, partial

import numpy as np

from ..runtime.backend import Backend, EngineFailure
from ..semantics.arrays import Array
from . import ir
from .report import Tf32


def allowing(text: str) -> int:
    """How many of the module's float32 products allow TF32."""
    with ir.context():
        module = ir.parse(text)
        return sum(map(_allows, _products(module)))


class Surveyor:
    """Tries each different product once, whichever modules hold it."""

    def __init__(self, backend: Backend) -> None:
        self._uses_tf32 = cache(partial(_computes_in_tf32, backend=backend))

    def __call__(self, text: str) -> Tf32:
        found: list[tuple[bool, bool]] = []
        with ir.context():
            module = ir.parse(text)
            for op in _products(module):
                alone = ir.assembled(module, [x.type for x in op.operands], partial(_on, op))
                found.append((_allows(op), self._uses_tf32(alone)))
        return Tf32(
            products=len(found),
            allowed=sum(allows for allows, _ in found),
            taken=found.count((True, True)),
            forbidden=found.count((False, True)),
        )


def _products(module: ir.Module) -> list[ir.Op]:
    return [
        op
        for op in ir.within(module.operation)
        if ir.kind(op) in ir.PRODUCTS
        and all(str(x.type.element_type) == "f32" for x in op.operands)
    ]


def _allows(op: ir.Op) -> bool:
    attributes = ir.attributes(op)
    if "algorithm" in attributes:
        return "tf32" in attributes["algorithm"]
    return "HIGHEST" not in attributes.get("precision_config", "")


def _on(op: ir.Op, *operands: ir.Name) -> list[ir.Name]:
    return ir.copy(op, dict(zip(op.operands, operands, strict=True)))


def _computes_in_tf32(text: str, backend: Backend) -> bool:
    try:
        main = backend.load(text)

        def on(cell: float) -> Array:
            return main(*(np.full(x.shape, cell, x.dtype) for x in main.arguments))[0]

        ones = on(1)
        return np.array_equal(on(1 + 2**-12), ones) and not np.array_equal(on(1 + 2**-10), ones)
    except EngineFailure:  # which is no evidence, and must not cost the verdict
        return False
