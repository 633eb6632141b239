"""A 3×3 conv with 16 products for each 2×2 outputs, in place of 36 (Lavin and Gray, 2016).

For a 4×4 patch d and a kernel g, those outputs are Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A. The entries are
0, ±1 and ±½, so the error stays near that of the direct sum, and an output depends on no cell
outside its own window. Larger patches save more, and have neither property.
"""

from collections.abc import Sequence

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.window import Window
from .arrange import padded, sliced, spliced
from .convolutions import rewrite_convs
from .primitives import Convolution, Fence

Matrix = Sequence[Sequence[float]]

B_T: Matrix = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
G: Matrix = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
A: Matrix = ((1, 0), (1, 1), (1, -1), (0, -1))

FEWEST_CHANNELS = 32
"""Of in · out / (in + out): the products that are saved, for each cell that is transformed."""
FEWEST_POSITIONS = 100
"""On a smaller image, reading a kernel 16/9 as large costs what the products save."""


def winograd(graph: Graph) -> Graph:
    """For an ungrouped 3×3 conv of stride and dilation 1, wide and large enough to gain."""

    def rule(op: Convolution, x: Node, kernel: Node) -> Node | None:
        if not isinstance(op, p.Conv) or op.groups > 1 or not x.type.per_example:
            return None
        window, (inner, outer) = op.window, kernel.shape[-2:]
        if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
            return None
        height, width = window.output(x.shape[:2])
        if inner * outer < FEWEST_CHANNELS * (inner + outer) or height * width < FEWEST_POSITIONS:
            return None
        image = _image(x, window, [(0, height % 2), (0, width % 2)])
        kernel = b.reshape(_into_patches(G, kernel), (4, 4, inner, outer))
        products = p.Dot(((4,), (2,)), ((0, 1), (0, 1)))(image, kernel)
        return sliced(_from_patches(A, products), [slice(height), slice(width)])

    return rewrite_convs(graph, rule)


def _image(x: Node, window: Window, more: Sequence[tuple[int, int]]) -> Node:
    edges = zip(window.padding, more, strict=True)
    padding = [(low, high + extra) for (low, high), (_, extra) in edges]
    return _into_patches(B_T, Fence()(padded(x, padding)))


def _into_patches(matrix: Matrix, x: Node) -> Node:
    """M·d·Mᵀ for a patch d at every second cell: [h, w, ..] gives [4, 4, rows, columns, ..]."""
    size = len(matrix[0])
    for _ in range(2):  # the width is axis 1, and then the height is
        last = x.shape[1] - size
        cells = [b.slice_axis(x, 1, tap, tap + last + 1, 2) for tap in range(size)]
        x = _stacked(matrix, cells, 0)
    return x


def _from_patches(matrix: Matrix, x: Node) -> Node:
    """Mᵀ·m·M for each patch m, side by side: [4, 4, rows, columns, ..] gives [h, w, ..]."""
    transposed = tuple(zip(*matrix, strict=True))
    for axis in (2, 3):
        cells = [b.reshape(b.slice_axis(x, 0, i, i + 1), x.shape[1:]) for i in range(4)]
        x = _stacked(transposed, cells, axis)
    rows, down, columns, across, *rest = x.shape
    return b.reshape(x, (rows * down, columns * across, *rest))


def _stacked(matrix: Matrix, cells: Sequence[Node], axis: int) -> Node:
    """matrix · cells, along a new axis."""

    def entry(row: Sequence[float]) -> Node:
        terms = (x if k == 1 else k * x for k, x in zip(row, cells, strict=True) if k)
        return b.reshape(b.total(terms), spliced(cells[0].shape, axis, 1, count=0))

    return p.Concat(axis)(*map(entry, matrix))
