"""StableHLO ops on MLIR values: all of the lowering's use of jaxlib's MLIR bindings.

Shapes and axes here are those of whole arrays, with the batch where a value has one.
"""

from .arrays import (
    as_matrix,
    broadcast,
    compare,
    concatenate,
    elementwise,
    gather,
    pad,
    reshape,
    reverse,
    round_to_own_precision,
    rows,
    strided_slice,
    transpose,
    with_rows,
)
from .bindings import context
from .functions import Port, function, located, loop, module
from .products import Arithmetic, convolution, dot
from .reductions import Combine, add_terms, reduce, reduce_window, scatter_add
from .values import (
    ANY,
    NUMPY,
    Element,
    Value,
    constant,
    convert,
    count,
    element_of,
    index,
    iota,
    scalar_like,
    shape_of,
)

__all__ = [
    "ANY",
    "NUMPY",
    "Arithmetic",
    "Combine",
    "Element",
    "Port",
    "Value",
    "add_terms",
    "as_matrix",
    "broadcast",
    "compare",
    "concatenate",
    "constant",
    "context",
    "convert",
    "convolution",
    "count",
    "dot",
    "element_of",
    "elementwise",
    "function",
    "gather",
    "index",
    "iota",
    "located",
    "loop",
    "module",
    "pad",
    "reduce",
    "reduce_window",
    "reshape",
    "reverse",
    "round_to_own_precision",
    "rows",
    "scalar_like",
    "scatter_add",
    "shape_of",
    "strided_slice",
    "transpose",
    "with_rows",
]
