"""Checksums on every product of a graph, computed inside it, and the way to read them.

A product y = f(x, W) is linear in each operand, so by Euler's identity three scalars agree:

    Σₜ⟨dyₜ, yₜ⟩ = ⟨dW, W⟩ = Σₜ⟨dxₜ, xₜ⟩

They come from three kernels. The identity is blind to some errors and can't say which of two
kernels erred, so each kernel's result also gets a random probe (probes.py).
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf
from typing import Any, Literal

from . import build as b
from . import primitives as p
from .cost import is_product
from .graph import Graph, Result
from .node import Node
from .options import DType
from .origin import at
from .probes import Squares, conv_of, count, over_examples, probe, squared_norm, total_squares
from .reverse import Backward
from .types import other_axes

Kernel = Literal["y", "dW", "dx"]
KERNELS: tuple[Kernel, ...] = ("y", "dW", "dx")
FIELDS = 4
"""Each checksum is a vector: the square roots of its `Squares`, then its kernel's Euler scalar."""

K = 8
_UNITS: dict[DType, tuple[float, float]] = {  # of a sum, and of a product's operands if coarser
    "f32": (2.0**-24, 0),
    "f64": (2.0**-53, 0),
    "tf32": (2.0**-24, 2.0**-11),
    "bf16": (2.0**-24, 2.0**-8),
}


def factors(dtype: DType) -> tuple[float, float]:
    """A threshold is the first times a checksum's `rounding`, plus the second times its `size`."""
    unit, coarse = _UNITS[dtype]
    return K * unit, K / 2 * coarse


# Adding them


@dataclass(frozen=True)
class Use:
    """One product of the forward pass, with the kernels that the graph runs for it."""

    layer: str
    results: Mapping[Kernel, Node]
    """Before any sum with what other uses contribute."""
    partners: Mapping[Kernel, Node]
    """What each result is multiplied by in the identity: dy, W and x. Empty with no gradient."""

    def product(self, kernel: Kernel) -> Node:
        result = self.results[kernel]
        return result.operands[0] if isinstance(result.op, p.Transpose) else result


def uses(graph: Graph, backward: Backward) -> list[Use]:
    """In the order of the forward pass. A layer's second product is called `layer#2`."""
    computed = set(graph.nodes)
    seen = Counter[str]()
    found: list[Use] = []
    for y in graph.nodes:
        if not is_product(y) or y.origin.backward:
            continue
        path = y.origin.path or graph.name
        seen[path] += 1
        results: dict[Kernel, Node] = {"y": y}
        partners: dict[Kernel, Node] = {}
        side = _weights_side(y)
        for kernel, operand in zip(KERNELS[1:], (side, 1 - side), strict=True):
            if (part := backward.parts.get((y, operand))) in computed:
                results[kernel] = part
                partners |= {"y": backward.cotangents[y], kernel: y.operands[operand]}
        found.append(Use(path if seen[path] == 1 else f"{path}#{seen[path]}", results, partners))
    return found


def _weights_side(y: Node) -> int:
    """W is the operand that all examples share, and if both or neither is, the second."""
    first, second = (x.type.per_example for x in y.operands)
    return int(first or not second)


def with_checksums(graph: Graph, found: Sequence[Use]) -> Graph:
    """The graph, with the checksums of these uses after its results.

    The probes come in the order in which their kernels run, and then the identities. A fault
    spoils what follows it, so the first checksum to trip is the one to blame.
    """
    forward: list[Result] = []
    backward: list[Result] = []
    identities: list[Result] = []
    for use in found:
        with at(replace(use.results["y"].origin, path=f"checksum.{use.layer}")):
            probes: dict[Kernel, Squares] = {x: probe(use.product(x)) for x in use.results}
            y, *gradients = (_result(use, x, probes[x], _scalar(use, x)) for x in use.results)
            forward.append(y)
            backward[:0] = gradients
            identities += _identities(use, probes)
    return replace(graph, results=(*graph.results, *forward, *backward, *identities))


def is_checksum(node: Node) -> bool:
    return node.origin.path.startswith("checksum.")


def _identities(use: Use, probes: Mapping[Kernel, Squares]) -> Iterator[Result]:
    """y against dW for each output channel, and dW against dx for each input channel."""
    kept = int(not isinstance(use.results["y"].op, p.Dot))  # as the probes have them already
    for pair in pairwise(use.results):
        first, second = (_by_channel(use, kernel, pair) for kernel in pair)
        # |⟨dy, error⟩| ≤ ‖dy‖·‖error‖, and likewise for W and x.
        size = b.total(
            probes[x].size * b.sum_all(total_squares(use.partners[x], kept)) for x in pair
        )
        length = count(use.product(pair[0])) + count(use.product(pair[1]))
        rounding = size + length / 12 * squared_norm(first)
        sums = Squares(squared_norm(first - second), rounding, size)
        yield _result(use, "=".join(pair), sums, b.constant(0))


def _scalar(use: Use, kernel: Kernel) -> Node:
    for pair in pairwise(use.results):
        if kernel in pair:
            channels = _by_channel(use, kernel, pair)
            return p.Reduce("sum", (0,))(channels) if channels.rank else channels
    return b.constant(0)


def _by_channel(use: Use, kernel: Kernel, pair: tuple[Kernel, Kernel]) -> Node:
    """A kernel's Euler scalar, split by the channels that the two kernels have in common."""
    y = use.results["y"]
    terms = use.results[kernel] * use.partners[kernel]
    outer = "y" in pair

    def keeping(*axes: int) -> Node:
        return over_examples(b.sum_axes(terms, other_axes(terms.rank, axes)))

    if "dW" not in pair or isinstance(y.op, p.ConvKernelAdjoint):
        return keeping()
    if isinstance(y.op, p.Dot):
        side = _weights_side(y)
        if not outer:
            return keeping(*y.op.contracted[side if kernel == "dW" else 1 - side][-1:])
        free = y.op.free(side, y.operands[side].rank)
        if kernel == "dW" or not free:
            return keeping(*free[-1:])
        return keeping(y.rank - 1 if side else len(y.op.paired[0]) + len(free) - 1)
    if kernel != "dW" or outer == isinstance(y.op, p.Conv):
        return keeping(0)
    groups, (out, each) = conv_of(y).groups, terms.shape[:2]
    blocks = b.reshape(keeping(0, 1), (groups, out // groups, each))
    return b.reshape(b.sum_axes(blocks, (1,)), (groups * each,))


def _result(use: Use, kernel: str, sums: Squares, scalar: Node) -> Result:
    fields = sums.residual, sums.rounding, sums.size, scalar
    raw = p.Concat(0)(*(b.reshape(x, (1,)) for x in fields))
    # As one vector, this is one kernel to compile.
    is_scalar = b.compare("eq", p.Constant((0.0, 0.0, 0.0, 1.0), (FIELDS,))(), 1)
    vector = b.select(is_scalar, raw, b.unary("sqrt", b.select(is_scalar, 1, raw)))
    return Result(f"checksum.{use.layer}.{kernel}", "checksum", vector)


# Reading them


@dataclass(frozen=True)
class Checksum:
    layer: str
    kernel: str
    """`y`, `dW` or `dx` for a probe, and two of them, as in `y=dW`, for the identity."""
    residual: float
    threshold: float
    """A probe's is finite unless its kernel's operands weren't, or were too large to square."""
    scalars: tuple[float | None, float | None, float | None]
    """The layer's ⟨dy, y⟩, ⟨dW, W⟩ and ⟨dx, x⟩, where the graph computes them."""

    @property
    def ok(self) -> bool:
        return self.residual <= self.threshold < inf


def read(graph: Graph, results: Sequence[Any], dtype: DType) -> list[Checksum]:
    """The checksums among all the results of a run of the graph."""
    pairs = zip(graph.results, results, strict=True)
    return rows({x.name: value for x, value in pairs if x.role == "checksum"}, dtype)


def rows(vectors: Mapping[str, Iterable[Any]], dtype: DType) -> list[Checksum]:
    table = {
        tuple(name.removeprefix("checksum.").rsplit(".", 1)): [float(x) for x in vector]
        for name, vector in vectors.items()
    }
    fine, coarse = factors(dtype)

    def row(layer: str, kernel: str) -> Checksum:
        residual, rounding, size, _ = table[layer, kernel]
        y, dw, dx = (table[layer, x][-1] if (layer, x) in table else None for x in KERNELS)
        scalars = (None if dw is None and dx is None else y), dw, dx
        threshold = fine * rounding + (coarse and coarse * size)
        return Checksum(layer, kernel, residual, threshold, scalars)

    return [row(*key) for key in table]


def culprit(checksums: Iterable[Checksum]) -> Checksum | None:
    return next((x for x in checksums if not x.ok), None)
