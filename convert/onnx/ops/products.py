"""Matrix products, which are dense layers where the right side is a weight."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_letters

import numpy as np

from .. import terms as t
from ..constants import as_tensor, stored
from ..patterns import recognised
from ..terms import Term, require
from ..values import (
    Known,
    Tensor,
    Value,
    common_place,
    example_shape,
    one_example,
    reshaped,
    transposed,
)
from .elementwise import combine
from .site import Site, rule

_Labels = Sequence[str | int]  # a letter for each axis, or a number for those that broadcast


@rule("MatMul")
def matmul(at: Site) -> Value:
    return product(at.value(0), at.value(1))


@rule("Gemm")
def gemm(at: Site) -> Value:
    a, b, c = at.value(0), at.value(1), at.optional(2)
    y = product(_swapped(a) if at["transA"] else a, _swapped(b) if at["transB"] else b)
    y = combine("*", y, at.real("alpha"))
    if not c or not at["beta"]:
        return y
    if isinstance(c, Known):
        return combine("+", y, replace(c, array=np.asarray(c.array * at["beta"], c.dtype)))
    return combine("+", y, combine("*", c, at.real("beta")))


def _swapped(x: Value) -> Value:
    rank = len(x.shape)
    return transposed(x, (*range(rank - 2), rank - 1, rank - 2)) if rank > 1 else x


def product(a: Value, b: Value) -> Tensor:
    """As numpy's `matmul`."""
    if isinstance(b, Known) and b.learned and len(b.shape) == 2:
        x, out = as_tensor(a).apart_from([len(a.shape) - 1]), b.shape[1]
        dense = t.call("dense", x.term, (*x.term.shape[:-1], out), out=out, bias=False)
        return Tensor(t.layer(dense, b.name, weight=stored(b)), (*a.shape[:-1], out), x.batch)
    left, right = "mk"[-len(a.shape) :], "kn"[: len(b.shape)]
    labels = [[*range(2 - len(x.shape), 0), *own] for x, own in ((a, left), (b, right))]
    lead = range(2 - max(len(a.shape), len(b.shape)), 0)
    return _contraction([a, b], labels, [*lead, *left[:-1], *right[1:]])


@rule("Einsum")
def einsum(at: Site) -> Value:
    inputs, arrow, output = str(at["equation"]).replace(" ", "").partition("->")
    texts = inputs.split(",")
    plain = all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text) for text in [*texts, output])
    require(plain and len(texts) == len(at.values), "its equation is malformed")
    spare = [
        len(x.shape) - len(text.replace("...", ""))
        for x, text in zip(at.values, texts, strict=True)
    ]
    labels = [_labels(text, n) for text, n in zip(texts, spare, strict=True)]
    require(all(len(set(own)) == len(own) for own in labels), "it takes a diagonal")
    if not arrow:
        once = [letter for letter, n in Counter(inputs).items() if n == 1 and letter.isalpha()]
        output = "..." + "".join(sorted(once))
    return _contraction(at.values, labels, _labels(output, max(spare)))


def _labels(text: str, spare: int) -> _Labels:
    before, dots, after = text.partition("...")
    return [*before, *range(-spare if dots else 0, 0), *after]


def _contraction(operands: Sequence[Value], labels: Sequence[_Labels], output: _Labels) -> Tensor:
    sizes: dict[str | int, int] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            require(size == 1 or sizes.get(label, 1) in (1, size), "its operands' sizes don't fit")
            sizes[label] = max(size, sizes.get(label, 1))
    shape = tuple(sizes[label] for label in output)
    axes = [[output.index(label) if label in output else None for label in own] for own in labels]
    batch = common_place(operands, axes, shape)
    hidden = output[batch.axis] if batch and batch.alone(shape) else None

    terms: list[Term] = []
    kept: list[list[str | int]] = []
    for x, own, becomes in zip(operands, labels, axes, strict=True):
        part = one_example(x, becomes, shape, batch)
        shown = zip([label for label in own if label != hidden], part.shape, strict=True)
        unstretched = {label: n for label, n in shown if n > 1 or sizes[label] == 1}
        terms.append(t.real(as_tensor(reshaped(part, tuple(unstretched.values()))).term))
        kept.append(list(unstretched))
    result = [label for label in output if label != hidden]
    share = example_shape(shape, batch)
    if _is_matmul(kept, result):
        return Tensor(recognised(Term("@", tuple(terms), share)), shape, batch)
    letters = dict(zip(sizes, ascii_letters, strict=False))
    require(len(letters) == len(sizes), "it has more axes than there are letters")
    *left, right = ("".join(letters[label] for label in own) for own in [*kept, result])
    formula = f'"{",".join(left)}->{right}"'
    return Tensor(Term("einsum", tuple(terms), share, settings={"formula": formula}), shape, batch)


def _is_matmul(labels: Sequence[list[str | int]], result: _Labels) -> bool:
    """[..lead, m, k] by [k], [k, n] or [..lead, k, n]"""
    if len(labels) != 2 or not all(labels):
        return False
    (*rows, k), right = labels
    lead, inner = right[:-2], right[-2:]
    columns = inner[1:]
    alike = not lead or (lead == rows[:-1] and len(rows) == len(lead) + 1)
    apart = not set(columns) & set(rows)
    return inner[0] == k and alike and apart and result == rows + columns
