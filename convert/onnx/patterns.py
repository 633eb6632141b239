"""The prelude's layers, found again in the pieces that an exporter made of them.

Each pattern is an identity of real numbers, given that a constant which rounds in float32 to √2,
say, stands for √2. A pattern sees each term as it is built, after those of its operands.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf, isclose, pi, prod, sqrt

from ...graph.types import Axes
from . import terms as t
from .terms import Term

_DEPTH = 4  # of the products that are taken apart


def recognised(term: Term) -> Term:
    for pattern in _PATTERNS.get(term.op, ()):
        if found := pattern(term):
            assert found.shape == term.shape
            return found
    return term


def close(x: float | None, target: float) -> bool:
    """Within the few roundings of float32 by which an exporter computes a constant."""
    return x is not None and isclose(x, target, rel_tol=2**-22)


# Taking terms apart


def _sides(term: Term, op: str) -> list[tuple[Term, Term]]:
    """The operands of a commutative operator, in both orders."""
    if term.op != op:
        return []
    a, b = term.operands
    return [(a, b), (b, a)]


def _plus(term: Term, number: float) -> Term | None:
    return next((x for x, y in _sides(term, "+") if y.number == number), None)


def _factors(term: Term, whole: Term | None, depth: int = _DEPTH) -> tuple[float, list[Term]]:
    """A product's number and its other factors, of which `whole` is not taken apart."""
    if term.number is not None:
        return term.number, []
    if term is whole or not depth or term.op not in ("*", "/", "**", "square"):
        return 1, [term]
    scale, factors = _factors(term.operands[0], whole, depth - 1)
    match term.op, term.operands[-1].number:
        case "*", _:
            other, more = _factors(term.operands[1], whole, depth - 1)
            return scale * other, factors + more
        case "/", divisor if divisor:
            return scale / divisor, factors
        case "square", _:
            return scale * scale, factors * 2
        case "**", 3:
            return scale * scale * scale, factors * 3
        case _:
            return 1, [term]


def _is_product(term: Term, scale: float, *factors: Term) -> bool:
    found, parts = _factors(term, factors[0])
    return close(found, scale) and Counter(parts) == Counter(factors)


def _within(term: Term, depth: int = _DEPTH) -> Iterator[Term]:
    """All that a product is made of, from the outside in."""
    if depth and term.op in ("*", "/"):
        for x in term.operands:
            yield x
            yield from _within(x, depth - 1)


def _vector(term: Term, other: Term) -> tuple[Term, int] | None:
    """A learned vector that lies along a whole axis of `other`, and that axis."""
    param = term.operands[0] if term.op == "along" else term
    if param.op != "param" or param.rank != 1 or term.rank != other.rank:
        return None
    axis = term.shape.index(param.shape[0])
    return (param, axis) if other.shape[axis] == param.shape[0] else None


def _axes(reduction: Term) -> Axes:
    return tuple(axis % reduction.operands[0].rank for axis in reduction.ints("axes"))


# Activations


def _gated(term: Term) -> Term | None:
    """scale · x · gate(x)"""
    for x in _within(term):
        scale, factors = _factors(term, x)
        if len(factors) == 2 and x in factors and x.shape == term.shape:
            found = _gate(factors[factors[0] is x], x)
            if found and close(scale, found[1]):
                return t.call(found[0], x)
    return None


def _gate(gate: Term, x: Term) -> tuple[str, float] | None:
    """The activation that has this gate, and its scale."""
    if gate.op in ("sigmoid", "hard_sigmoid") and gate.operands[0] is x:
        return "silu" if gate.op == "sigmoid" else "hard_swish", 1
    if gate.op == "relu6" and _plus(gate.operands[0], 3) is x:
        return "hard_swish", 1 / 6
    curve = _plus(gate, 1)
    if curve and curve.op == "erf" and _is_product(curve.operands[0], sqrt(0.5), x):
        return "gelu", 0.5
    if curve and curve.op == "tanh":
        scale, factors = _factors(curve.operands[0], x)
        sums = _sides(factors[0], "+") if len(factors) == 1 and close(scale, sqrt(2 / pi)) else []
        if any(a is x and _is_product(b, 0.044715, x, x, x) for a, b in sums):
            return "gelu_tanh", 0.5
    return None


def _hard_sigmoid(term: Term) -> Term | None:
    scale, factors = _factors(term, None)
    if len(factors) == 1 and factors[0].op == "relu6" and close(scale, 1 / 6):
        return (x := _plus(factors[0].operands[0], 3)) and t.call("hard_sigmoid", x)
    return None


def _power(term: Term) -> Term | None:
    x, exponent = term.operands
    name = {2: "square", 0.5: "sqrt", -0.5: "rsqrt"}.get(exponent.number or 0)
    return t.call(name, x) if name else None


def _rsqrt(term: Term) -> Term | None:
    one, root = term.operands
    return t.call("rsqrt", root.operands[0]) if one.number == 1 and root.op == "sqrt" else None


def _neutral(term: Term) -> Term | None:
    """x · 1 and x + 0"""
    unit = 1 if term.op == "*" else 0
    return next((x for x, y in _sides(term, term.op) if y.number == unit), None)


# Normalisation


def _over_rms(term: Term) -> tuple[Term, Axes, float] | None:
    """x / √(mean(x²) + eps): x, the axes and eps."""
    quotient = [term.operands] if term.op == "/" and term.operands[1].op == "sqrt" else []
    for x, root in quotient + [pair for pair in _sides(term, "*") if pair[1].op == "rsqrt"]:
        for mean, eps in _sides(root.operands[0], "+"):
            kept = mean.op == "mean" and mean.settings["keep"]
            if (
                kept
                and eps.number is not None
                and 0 <= eps.number < 1
                and _is_product(mean.operands[0], 1, x, x)
            ):
                return x, _axes(mean), eps.number
    return None


def _standardise(term: Term) -> Term | None:
    if not (found := _over_rms(term)) or found[0].op != "-":
        return None
    centred, axes, eps = found
    x, mean = centred.operands
    if mean.op == "mean" and mean.operands[0] is x and mean.settings["keep"]:
        written = mean.settings["axes"]
        return t.call("standardise", x, axes=written, eps=eps) if _axes(mean) == axes else None
    return None


def _rms_norm(term: Term) -> Term | None:
    for y, factor in _sides(term, "*"):
        found, scale = _over_rms(y), _vector(factor, y)
        if found and scale and found[1] == (scale[1],) == (y.rank - 1,):
            norm = t.call("rms_norm", found[0], eps=found[2])
            return t.layer(norm, scale[0].name, scale=scale[0].weights[""])
    return None


def _scaled_and_shifted(term: Term) -> Term | None:
    for scaled, addend in _sides(term, "+"):
        for y, factor in _sides(scaled, "*"):
            scale, shift = _vector(factor, y), _vector(addend, y)
            if scale and shift and scale[1] == shift[1]:
                weights = {"scale": scale[0].weights[""], "shift": shift[0].weights[""]}
                return t.layer(_norm(y, scale[1]), scale[0].name or shift[0].name, **weights)
    return None


def _norm(y: Term, axis: int) -> Term:
    """The layer that gives `y` a learned scale and shift along an axis."""
    written = -1 if axis == y.rank - 1 else axis
    plain = y.operands[0] if y.op == "reshape" else y
    if plain.op == "standardise":
        x, axes, eps = plain.operands[0], _axes(plain), plain.settings["eps"]
        if plain is y and axes == (axis,):
            return t.call("layer_norm", x, eps=eps, axis=written)
        if axis == 0 and axes == tuple(range(1, x.rank)) and y.shape[0] % x.shape[0] == 0:
            return t.call("group_norm", t.reshape(x, y.shape), groups=x.shape[0], eps=eps)
    return t.call("affine", y, axis=written)


# Layers


def _bias(term: Term) -> Term | None:
    for y, addend in _sides(term, "+"):
        if y.settings.get("bias") is False:
            biased = replace(y, settings={**y.settings, "bias": True})
            axis = y.rank - 1 if y.op == "dense" else 0
            if (bias := _vector(addend, y)) and bias[1] == axis:
                return t.layer(biased, bias[0].name, bias=bias[0].weights[""])
            if addend.number is not None and addend.weights and y.shape[axis] == 1:
                return t.layer(biased, addend.name, **addend.weights)
    return None


def _attend(term: Term) -> Term | None:
    weights, value = term.operands
    weights, mask = _masked(weights)
    if weights.op != "softmax" or weights.settings["axis"] != -1:
        return None
    outer, factors = _factors(weights.operands[0], None)
    if len(factors) != 1 or factors[0].op != "@":
        return None
    (left, queries), (right, keys) = (_factors(x, None, 1) for x in factors[0].operands)
    if len(queries) != 1:
        left, queries = 1, [factors[0].operands[0]]
    if len(keys) != 1:
        right, keys = 1, [factors[0].operands[1]]
    query, key, rank = queries[0], keys[0], value.rank
    alike = query.rank == key.rank == rank > 1 and key.shape[:-2] == value.shape[:-2]
    if not alike or not close(outer * left * right, 1 / sqrt(query.shape[-1])):
        return None
    key = recognised(t.transpose(key, (*range(rank - 2), rank - 1, rank - 2)))
    return Term("attend", (query, key, value, *mask), term.shape)


def _masked(weights: Term) -> tuple[Term, list[Term]]:
    """PyTorch adds −∞ to the scores that a query can't see, and zeroes the rows that are NaN."""
    if weights.op == "where":
        test, zero, softmax = weights.operands
        guarded = test.op == "!=" and test.operands == (softmax, softmax) and zero.number == 0
        if guarded and softmax.op == "softmax":
            for scores, addend in _sides(softmax.operands[0], "+"):
                trailing = addend.op == "along" and addend.settings["axis"] == -1
                bias = addend.operands[0] if trailing else addend
                numbers = [x.number for x in bias.operands[1:]]
                if bias.op == "where" and numbers == [0, -inf] and scores.shape == softmax.shape:
                    return replace(softmax, operands=(scores,)), [bias.operands[0]]
            return softmax, []
    return weights, []


def _split_heads(term: Term) -> Term | None:
    x = term.operands[0]
    if term.ints("axes") != (1, 0, 2) or x.op != "reshape":
        return None
    rows = x.operands[0]
    fits = rows.shape == (x.shape[0], prod(x.shape[1:])) and rows.kind == "real"
    return t.call("split_heads", rows, term.shape, heads=x.shape[1]) if fits else None


def _merge_heads(term: Term) -> Term | None:
    x = term.operands[0]
    swapped = x.op == "transpose" and x.ints("axes") == (1, 0, 2) and x.kind == "real"
    fits = swapped and term.shape == (x.shape[0], prod(x.shape[1:]))
    return t.call("merge_heads", x.operands[0], term.shape) if fits else None


def _dropped_axes(term: Term) -> Term | None:
    """A reduction or a slice whose axes of size 1 are then dropped."""
    x = term.operands[0]
    if x.op in ("sum", "mean", "max", "min"):
        dropped = t.reduction(x.op, x.operands[0], _axes(x), keep=False)
        return recognised(dropped) if dropped.shape == term.shape else None
    if x.op == "subscript" and x.shape == (1, *term.shape) and x.operands[0].shape[0] > 1:
        whole = x.operands[0]
        for row in range(min(whole.shape[0], 16)):
            if t.subscript(whole, {0: range(row, row + 1)}).settings == x.settings:
                return t.subscript(whole, {0: row})
    return None


def _flatten(term: Term) -> Term | None:
    return t.moved("flatten", term.operands[0], term.shape) if term.rank == 1 else None


def _global_avg_pool(term: Term) -> Term | None:
    x = term.operands[0]
    fits = x.rank > 2 and _axes(term) == tuple(range(1, x.rank)) and term.rank == 1
    return t.call("global_avg_pool", x, term.shape) if fits else None


_PATTERNS: dict[str, tuple[Callable[[Term], Term | None], ...]] = {
    "+": (_bias, _neutral, _scaled_and_shifted),
    "*": (_neutral, _gated, _hard_sigmoid, _standardise, _rms_norm),
    "/": (_gated, _hard_sigmoid, _standardise, _rsqrt),
    "**": (_power,),
    "@": (_attend,),
    "mean": (_global_avg_pool,),
    "reshape": (_dropped_axes, _merge_heads, _flatten),
    "transpose": (_split_heads,),
}
