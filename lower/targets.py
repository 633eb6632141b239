"""The targets, each a list of rewrites. A rewrite keeps a graph's meaning and its types."""

from collections.abc import Callable

from ..graph.graph import Graph
from ..graph.options import Target
from . import checksums, convolutions, fusion, gpu, patches, pooling
from .folding import fold_affine
from .layout import channels_last, sink_reshapes, sink_transposes
from .simplify import round_before_maximum, simplify
from .sums import factor_sums
from .thin import thin_as_loops

Rewrite = Callable[[Graph], Graph]

REWRITES: dict[Target, tuple[Rewrite, ...]] = {
    "portable": (
        simplify,
        round_before_maximum,
        pooling.expand_gradients,
        simplify,
    ),
    "gpu": (
        simplify,
        fold_affine,
        round_before_maximum,
        channels_last,
        sink_transposes,
        pooling.expand_gradients,
        simplify,
        gpu.narrow_results,
    ),
    "cpu": (
        simplify,
        fold_affine,
        factor_sums,
        round_before_maximum,
        channels_last,
        convolutions.pointwise_as_dot,
        convolutions.depthwise_as_shifts,
        patches.conv_as_dot,
        patches.kernel_adjoint_as_dot,
        convolutions.adjoints_as_convs,
        patches.conv_as_dot,  # on the input adjoints, which are convs by now
        thin_as_loops,
        convolutions.pair_columns,
        sink_transposes,
        checksums.project_channels,
        checksums.share_loops,
        checksums.sum_batch_once,
        checksums.prepare_once,
        sink_reshapes,
        pooling.overlaps_by_phases,
        pooling.expand_gradients,
        pooling.pool_as_shifts,
        simplify,
        fusion.maximum_by_library,
        fusion.centre_inside_sums,
        fusion.fence_products_under_sums,
        fusion.store_as_pairs,
        fusion.store_before_padding,
        fusion.store_costly_values,
        checksums.store_checked_values,
    ),
}


def optimise(graph: Graph, target: Target) -> Graph:
    for rewrite in REWRITES[target]:
        graph = rewrite(graph)
    return graph
