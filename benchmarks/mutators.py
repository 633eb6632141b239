"""Ways to spoil one op of a StableHLO module. The op's location says which layer it belongs to."""

import re
from dataclasses import dataclass

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from netc.verify.ir import PRODUCTS, context, kind, parse, within

ARITHMETIC = (
    *PRODUCTS,
    *(f"stablehlo.{x}" for x in ("add", "subtract", "multiply", "divide", "rsqrt", "exponential")),
    *(f"stablehlo.{x}" for x in ("maximum", "minimum", "select", "reduce", "reduce_window")),
)


@dataclass(frozen=True)
class Mutant:
    text: str
    layer: str
    op: str


def mutate(text, mutation, batch, rng, strip):
    """One op at random, of those that the mutation applies to. None if there is no such op."""
    with context():
        module = parse(text)
        ops = [op for op in within(module.operation) if _layer(op) and not _in_reducer(op)]
        for index in rng.permutation(len(ops)):
            op = ops[index].operation
            with ir.InsertionPoint(op), op.location:
                if MUTATIONS[mutation](op, batch, rng):
                    module.operation.verify()
                    return Mutant(_printed(module, strip), _layer(op), kind(op))
    return None


def _layer(op):
    name = op.location.name_str if isinstance(op.location, ir.NameLoc) else ""
    return re.sub(r"\.backward$", " (backward)", name)


def _in_reducer(op):
    return op.operation.parent.name not in ("func.func", "stablehlo.while")


def _printed(module, strip):
    if not strip:
        return module.operation.get_asm(enable_debug_info=True, use_name_loc_as_prefix=True)
    for op in within(module.operation):
        for key in {"arg_attrs", "res_attrs"} & set(op.attributes):
            del op.attributes[key]
    return module.operation.get_asm()


# Each of these spoils the op and returns true, or leaves it alone.


def padding(op, batch, rng):
    """One cell of padding moves from the end of an axis to its start."""
    if kind(op) == "stablehlo.convolution" and "padding" in op.attributes:
        low, high = np.array(op.attributes["padding"]).T
    elif kind(op) == "stablehlo.pad":
        low, high = (np.array(list(op.attributes[f"edge_padding_{x}"])) for x in ("low", "high"))
    else:
        return False
    if not (high > 0).any():
        return False
    axis = rng.choice(np.flatnonzero(high > 0))
    low[axis] += 1
    high[axis] -= 1
    if kind(op) == "stablehlo.pad":
        op.attributes["edge_padding_low"] = ir.DenseI64ArrayAttr.get(low.tolist())
        op.attributes["edge_padding_high"] = ir.DenseI64ArrayAttr.get(high.tolist())
    else:
        op.attributes["padding"] = ir.DenseElementsAttr.get(np.stack([low, high], 1))
    return True


def constant(op, batch, rng):
    """A constant doubles or loses a tenth, and a zero becomes 0.01, for this op alone."""
    for number, x in enumerate(op.operands):
        if _is_real(x) and isinstance(x, ir.OpResult) and kind(x.owner) == "stablehlo.constant":
            value = ir.DenseElementsAttr(x.owner.attributes["value"])
            if value.is_splat and np.isfinite(old := value.get_splat_value().value):
                op.operands[number] = _filled(x, old * rng.choice([2, 0.9]) if old else 0.01)
                return True
    return False


def operand_order(op, batch, rng):
    if kind(op) not in ("stablehlo.subtract", "stablehlo.divide", "stablehlo.select"):
        return False
    last = len(op.operands) - 1
    op.operands[last - 1], op.operands[last] = op.operands[last], op.operands[last - 1]
    return True


def reversed_kernel(op, batch, rng):
    if kind(op) != "stablehlo.convolution":
        return False
    kernel = op.operands[1]
    numbers = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    if axes := [x for x in numbers.kernel_spatial_dimensions if kernel.type.shape[x] > 1]:
        op.operands[1] = stablehlo.reverse(kernel, [int(rng.choice(axes))])
    return bool(axes)


def tf32(op, batch, rng):
    if kind(op) not in PRODUCTS:
        return False
    for number, x in enumerate(list(op.operands)):
        op.operands[number] = stablehlo.reduce_precision(x, 8, 10)
    return True


def scaled(factor):
    def scale(op, batch, rng):
        return _afterwards(op, lambda y: stablehlo.multiply(y, _filled(y, factor)))

    return scale


def leak(op, batch, rng):
    """Each example gains a hundredth of its mirror image in the batch."""

    def change(y):
        return stablehlo.add(y, stablehlo.multiply(stablehlo.reverse(y, [0]), _filled(y, 0.01)))

    return _holds_examples(op, batch) and _afterwards(op, change)


def last_example(op, batch, rng):
    """The last example alone is off by 1%."""

    def change(y):
        factors = ir.DenseElementsAttr.get(np.float32([1] * (batch - 1) + [1.01]))
        spread = stablehlo.broadcast_in_dim(y.type, stablehlo.constant(factors), [0])
        return stablehlo.multiply(y, spread)

    return _holds_examples(op, batch) and _afterwards(op, change)


MUTATIONS = {
    "padding": padding,
    "a constant": constant,
    "operand order": operand_order,
    "a reversed kernel": reversed_kernel,
    "TF32 in one op": tf32,
    "off by 0.1%": scaled(1.001),
    "a leak between examples": leak,
    "the last example only": last_example,
    "off by 0.005%": scaled(1.00005),
}


def _is_real(x):
    return str(x.type.element_type) == "f32"


def _filled(like, number):
    value = ir.FloatAttr.get_f32(float(number))
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(like.type, value))


def _holds_examples(op, batch):
    return len(op.results) == 1 and op.result.type.shape[:1] == [batch]


def _afterwards(op, change):
    """All that reads the op's result gets `change` of it."""
    if kind(op) not in ARITHMETIC or len(op.results) != 1 or not _is_real(op.result):
        return False
    op.result.replace_all_uses_with(change(op.clone().result))
    return True
