"""Arithmetic, comparisons, activations and casts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import inf

import numpy as np
from onnx import helper

from .. import terms as t
from ..constants import REALS, as_tensor, check_type, exact, operand, scalar
from ..patterns import close, recognised
from ..terms import Refusal, require
from ..values import Known, Tensor, Value, common_place, one_example, widened
from .folding import fold
from .site import Site, rule

_FUNCTIONS = {
    "Abs": "abs", "Cos": "cos", "Erf": "erf", "Exp": "exp", "Expm1": "expm1",
    "HardSwish": "hard_swish", "Log": "log", "Log1p": "log1p", "Relu": "relu",
    "Sigmoid": "sigmoid", "Sin": "sin", "Softplus": "softplus", "Sqrt": "sqrt", "Tanh": "tanh",
}  # fmt: skip
_OPERATORS = {
    "Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Pow": "**", "Sum": "+", "Neg": "negate",
    "Max": "maximum", "Min": "minimum", "And": "and", "Or": "or", "Xor": "!=", "Not": "not",
    "Less": "<", "LessOrEqual": "<=", "Equal": "==", "GreaterOrEqual": ">=", "Greater": ">",
}  # fmt: skip


def combine(op: str, *given: Value | float) -> Tensor:
    """An elementwise operator, under ONNX's broadcasting."""
    values = [x if isinstance(x, Known | Tensor) else Known(np.array(x)) for x in given]
    if op not in ("+", "-", "*", "/"):  # nothing is learned through a choice or a comparison
        values = [replace(x, learned=False) if isinstance(x, Known) else x for x in values]
    if op in t.RELATIONS:  # a cell may equal the constant, and then no digit can be spared
        values = [exact(x) if isinstance(x, Known) else x for x in values]
    if not any(isinstance(x, Tensor) for x in values):
        values[0] = as_tensor(values[0])
    try:
        shape = np.broadcast_shapes(*(x.shape for x in values))
    except ValueError:
        shapes = " and ".join(str(list(x.shape)) for x in values)
        raise Refusal(f"{shapes} don't broadcast") from None
    axes = range(len(shape))
    values = [widened(x, len(shape)) for x in values]
    batch = common_place(values, [axes] * len(values), shape)
    parts = [one_example(x, axes, shape, batch) for x in values]
    covered = np.broadcast_shapes(*(x.shape for x in parts if isinstance(x, Tensor)))
    terms = [x.term if isinstance(x, Tensor) else operand(x, covered) for x in parts]
    if op in ("and", "or"):  # a literal on the left would cut the tensor short
        terms.sort(key=lambda x: x.number is not None)
    return Tensor(recognised(t.elementwise(op, *terms)), shape, batch)


def apply(x: Tensor, function: str, **settings: t.Setting) -> Tensor:
    return x.mapped(recognised(t.call(function, x.term, **settings)))


@rule(*_FUNCTIONS)
def function(at: Site) -> Value:
    return apply(at.tensor(0), _FUNCTIONS[at.op])


@rule(*_OPERATORS)
def operator(at: Site) -> Value:
    combined: Callable[..., Value] = partial(combine, _OPERATORS[at.op])
    return combined(at.value(0)) if at.op in ("Neg", "Not") else reduce(combined, at.values)


@rule("Mean")
def mean(at: Site) -> Value:
    return combine("/", operator(replace(at, op="Sum")), len(at.values))


@rule("Reciprocal")
def reciprocal(at: Site) -> Value:
    return combine("/", 1, at.value(0))


@rule("Where")
def where(at: Site) -> Value:
    return combine("where", *at.values)


@rule("IsNaN")
def is_nan(at: Site) -> Value:
    x = at.tensor(0)
    return combine("!=", x, x)


@rule("IsInf")
def is_inf(at: Site) -> Value:
    x = at.tensor(0)
    positive = combine("==", x, inf) if at["detect_positive"] else False
    negative = combine("==", x, -inf) if at["detect_negative"] else combine("<", x, -inf)
    return combine("or", negative, positive)


@rule("Sign")
def sign(at: Site) -> Value:
    x = at.tensor(0)
    return combine("where", combine(">", x, 0), 1, combine("where", combine("<", x, 0), -1, x))


@rule("Clip")
def clip(at: Site) -> Value:
    x, low, high = at.tensor(0), at.optional(1), at.optional(2)
    if isinstance(low, Known) and isinstance(high, Known) and not x.term.bounds:
        limits = [t.number(scalar(limit.array)).settings["value"] for limit in (low, high)]
        if limits == [0, 6]:
            return apply(x, "relu6")
        return apply(x, "clamp", low=limits[0], high=limits[1])
    x = combine("maximum", x, low) if low else x
    return combine("minimum", x, high) if high else x


@rule("LeakyRelu")
def leaky_relu(at: Site) -> Value:
    return apply(at.tensor(0), "leaky_relu", slope=at.real("alpha"))


@rule("PRelu")
def prelu(at: Site) -> Value:
    x = at.tensor(0)
    return combine("where", combine("<", x, 0), combine("*", x, at.value(1)), x)


@rule("Elu", "Selu")
def elu(at: Site) -> Value:
    y = apply(at.tensor(0), "elu", alpha=at.real("alpha"))
    return combine("*", at.real("gamma"), y) if at.op == "Selu" else y


@rule("Gelu")
def gelu(at: Site) -> Value:
    require(at["approximate"] in ("none", "tanh"), "its `approximate` is neither none nor tanh")
    return apply(at.tensor(0), "gelu" if at["approximate"] == "none" else "gelu_tanh")


@rule("HardSigmoid")
def hard_sigmoid(at: Site) -> Value:
    x, alpha, beta = at.tensor(0), at.real("alpha"), at.real("beta")
    if close(alpha, 1 / 6) and beta == 0.5:
        return apply(x, "hard_sigmoid")
    return apply(combine("+", combine("*", alpha, x), beta), "clamp", low=0, high=1)


@rule("Mish")
def mish(at: Site) -> Value:
    x = at.tensor(0)
    return combine("*", x, apply(apply(x, "softplus"), "tanh"))


@rule("Swish")
def swish(at: Site) -> Value:
    x = at.tensor(0)
    return combine("*", x, apply(combine("*", at.real("alpha"), x), "sigmoid"))


@rule("Identity")
def identity(at: Site) -> Value:
    return at.value(0)


@rule("Dropout")
def dropout(at: Site) -> Value:
    require(not any(at.ints(2)), "it draws at random: export the model in evaluation mode")
    return at.value(0)


@rule("Cast", "CastLike")
def cast(at: Site) -> Value:
    """Reals have no width of their own, and an integer is held as an index or as a real."""
    x = at.value(0)
    check_type(at.dtype)
    if isinstance(x, Known):
        to = helper.np_dtype_to_tensor_dtype(at.dtype)
        return fold(replace(at, op="Cast", attributes={"to": to}, inputs=[x]))
    term = x.term
    if at.dtype.kind == "b":
        return x.mapped(t.truth(term))
    if at.dtype.name not in REALS:
        require(term.bounds, "it rounds reals to integers")
        return x.mapped(t.real(term)) if term.kind == "bool" else x
    small = term.bounds and max(map(abs, term.bounds)) <= 256
    exact = at.dtype.itemsize > 2 or at.dtype == x.dtype or small
    require(exact, f"it rounds to {at.dtype.name}: export the model in float32")
    return x.mapped(t.real(term))
