"""Products of tensors, `einsum` and `@`, in terms of the primitive `Dot`."""

import re
from collections.abc import Sequence

from ..graph import build as b
from ..graph import primitives as p
from ..graph.node import Node
from .diagnostics import Mistake, counted
from .values import check_size, show

_Labels = list[str]  # a letter for each axis; those that `...` stands for are numbered

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"


def matmul(x: Node, y: Node) -> Node:
    """[..lead, m, k] @ [k, n] or [..lead, k, n]. Either side may be a vector [k]."""
    lead = tuple(range(y.rank - 2))
    if min(x.rank, y.rank) == 0 or x.shape[-1] != y.shape[len(lead)]:
        help = "the last axis of the left meets the rows of the right: [m, k] @ [k, n]"
        raise Mistake(f"can't multiply {show(x)} by {show(y)}", help)
    if lead and x.shape[:-2] != y.shape[:-2]:
        help = "they must be equal, or the right must have none; `einsum` covers the other cases"
        raise Mistake(f"the leading axes of {show(x)} and {show(y)} differ", help)
    return p.Dot(((x.rank - 1,), (len(lead),)), (lead, lead))(x, y)


def einsum(formula: str, operands: Sequence[Node]) -> Node:
    """Multiply from left to right, summing over each letter as soon as nothing else needs it."""
    terms, output = _parse(formula, operands)
    result, labels = _sum_out(operands[0], terms[0], _needed(terms[1:], output))
    for i, operand in enumerate(operands[1:], 1):
        needed = _needed(terms[i + 1 :], output)
        operand, theirs = _sum_out(operand, terms[i], needed | set(labels))
        common = [label for label in labels if label in theirs]
        paired = [label for label in common if label in needed]
        summed = [label for label in common if label not in needed]
        result = p.Dot(
            (_axes(summed, labels), _axes(summed, theirs)),
            (_axes(paired, labels), _axes(paired, theirs)),
        )(result, operand)
        check_size(result.shape)
        labels = paired + [label for label in labels + theirs if label not in common]
    return b.transpose(result, _axes(output, labels))


def _parse(formula: str, operands: Sequence[Node]) -> tuple[list[_Labels], _Labels]:
    inputs, arrow, output = formula.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if not arrow or not all(re.fullmatch(_TERM, t) for t in [*texts, output]):
        raise Mistake(f"{show(formula)} is no einsum formula", 'write one like "...i,io->...o"')
    if len(texts) != len(operands):
        raise Mistake(f'"{formula}" takes {counted(len(texts), "tensor")}, not {len(operands)}')

    terms: list[_Labels] = []
    sizes: dict[str, object] = {}
    dotted = 0
    for text, x in zip(texts, operands, strict=True):
        spare = x.rank - len(text.replace("...", ""))
        if spare < 0 or (spare and "..." not in text):
            raise Mistake(
                f"`{text}` doesn't name the {counted(x.rank, 'axis', 'axes')} of {show(x)}"
            )
        terms.append(_labels(text, spare))
        found: dict[str, object] = {
            label: size for label, size in zip(terms[-1], x.shape, strict=True) if label.isalpha()
        }
        if "..." in text:
            dotted, start = spare, text.index("...")
            found["..."] = list(x.shape[start : start + spare])
        for label, size in found.items():
            if sizes.setdefault(label, size) != size:
                raise Mistake(f"`{label}` is {size} in {show(x)}, but {sizes[label]} before it")
    result = _labels(output, dotted)
    if unknown := set(result) - _needed(terms, []):
        raise Mistake(f'`{min(unknown)}` is in the result of "{formula}", but in no operand')
    return terms, result


def _labels(text: str, dotted: int) -> _Labels:
    before, dots, after = text.partition("...")
    labels = [*before, *map(str, range(dotted if dots else 0)), *after]
    if len(set(labels)) < len(labels):
        raise Mistake(f"a letter repeats in `{text}`", "take a diagonal with `where` and `sum`")
    return labels


def _needed(terms: Sequence[_Labels], output: _Labels) -> set[str]:
    return {label for term in (*terms, output) for label in term}


def _sum_out(x: Node, labels: _Labels, needed: set[str]) -> tuple[Node, _Labels]:
    unneeded = [label for label in labels if label not in needed]
    return b.sum_axes(x, _axes(unneeded, labels)), [label for label in labels if label in needed]


def _axes(chosen: _Labels, labels: _Labels) -> tuple[int, ...]:
    return tuple(map(labels.index, chosen))
