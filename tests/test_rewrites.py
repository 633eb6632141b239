"""Each rewrite does what it says, only where it may, and keeps the meaning of the graph."""

from itertools import permutations

import numpy as np
import pytest
from support import TARGETS, argument, graph_of, run

from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph.reverse import cotangents
from netc.graph.window import Window
from netc.lower import lower
from netc.lower.folding import fold_affine
from netc.lower.layout import sink_transposes
from netc.lower.pooling import overlaps_by_phases
from netc.lower.primitives import ChannelsLast, ExchangedKernelAdjoint, Fence, OuterSum, Stored
from netc.lower.simplify import simplify
from netc.lower.stages import split, tile_size
from netc.lower.sums import factor_sums
from netc.lower.targets import optimise
from netc.lower.workspace import workspace
from netc.semantics import denote


def example(name, *shape):
    return argument(name, shape)


def weight(name, *shape):
    return argument(name, shape, shared=True)


def with_gradients(y):
    """y, and the cotangent of each argument."""
    sources = graph_of(y).arguments
    found = cotangents({y: p.Argument("dy", "input", y.type)()}, sources)
    return graph_of(y, *(found[x] for x in sources))


def window(size, stride=1, dilation=1, padding=(0, 0)):
    def each(value):
        return value if isinstance(value, list) else [value] * len(size)

    return Window(size, tuple(each(stride)), tuple(each(dilation)), tuple(each(padding)))


def conv(x, out, window, groups=1, name="w"):
    return p.Conv(window, groups)(x, weight(name, out, x.shape[0] // groups, *window.size))


def per_channel(name, y, axis=0):
    return b.broadcast(weight(name, y.shape[axis]), y.shape, (axis,))


def assert_keeps_meaning(graph, target="cpu", batch=3, draw=None):
    """At float64, where only a wrong rewrite can make a difference."""
    draw = draw or np.random.default_rng(0).standard_normal
    arrays = {x.name: draw(x.type.batched(batch)) for x in graph.signature}
    actual = run(graph, arrays, target, "f64")
    for got, expected in zip(actual, denote(graph, arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-11, strict=True)


def ops(graph, kind):
    return [x for x in graph.nodes if isinstance(x.op, kind)]


def on_examples(graph, kind):
    return [x for x in ops(graph, kind) if x.type.per_example]


def random_window(rng, rank):
    size, stride, dilation = (tuple(rng.integers(1, top, rank).tolist()) for top in (5, 4, 3))
    padding = tuple(map(tuple, rng.integers(0, 4, (rank, 2)).tolist()))
    sliding = Window(size, stride, dilation, padding)
    room = zip(sliding.reach, padding, rng.integers(0, 7, rank).tolist(), strict=True)
    return sliding, tuple(max(reach - sum(edges), 1) + more for reach, edges, more in room)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(15))
def test_convs_and_their_adjoints_in_any_geometry(seed, target):
    rng = np.random.default_rng(seed)
    sliding, space = random_window(rng, [2, 1, 2, 2, 2, 3, 2][seed % 7])
    channels, out, groups = [(3, 4, 1), (4, 4, 4), (4, 6, 2), (2, 4, 2), (18, 5, 1)][seed % 5]
    x = (weight if seed % 4 == 3 else example)("x", channels, *space)
    assert_keeps_meaning(with_gradients(conv(x, out, sliding, groups)), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(8))
def test_pools_and_their_gradients_in_any_geometry_with_ties(seed, target):
    rng = np.random.default_rng(seed)
    sliding, space = random_window(rng, [2, 1, 2, 3][seed % 4])
    x = b.transpose(example("x", *space, 2), (sliding.rank, *range(sliding.rank)))
    graph = with_gradients(p.Pool("max" if seed % 3 else "sum", sliding)(x))
    assert_keeps_meaning(graph, target, draw=lambda shape: rng.integers(-3, 1, shape) * 1.0)


SAME = window((3, 3), padding=(1, 1))


def batch_norm(x):
    """As in training, from the batch's own statistics."""

    def mean(y):
        return b.batch_mean(b.sum_axes(y, (1, 2))) / (y.shape[1] * y.shape[2])

    centred = x - b.broadcast(mean(x), x.shape, (0,))
    scale = weight("scale", x.shape[0]) * b.unary("rsqrt", mean(centred * centred) + 1e-5)
    return centred * b.broadcast(scale, x.shape, (0,)) + per_channel("shift", x)


# Simplifying


def test_equal_nodes_merge_but_the_two_zeros_stay_apart():
    x = example("x", 3)
    graph = simplify(graph_of(b.unary("exp", x), b.unary("exp", x), x * 0.0, x * -0.0))
    assert len(ops(graph, p.Unary)) == 1
    assert len(ops(graph, p.Binary)) == 2


def test_arithmetic_on_broadcasts_is_done_before_them():
    x = example("x", 2, 3, 4)
    graph = graph_of(x * (b.unary("exp", per_channel("u", x)) + per_channel("v", x, 2)))
    assert [y.shape for y in ops(simplify(graph), p.Unary | p.Binary)] == [(2,), (2, 4), x.shape]
    assert_keeps_meaning(graph)


# Folding


def scaled_and_shifted(y, axis=0):
    y = (y + per_channel("bias", y, axis) - per_channel("mean", y, axis)) / 3
    return per_channel("shift", y, axis) + per_channel("scale", y, axis) * y


@pytest.mark.parametrize(
    ("layer", "axis"),
    [
        (conv(example("x", 4, 5, 5), 6, SAME), 0),
        (conv(example("x", 4, 5, 5), 4, SAME, groups=4), 0),
        (
            p.ConvInputAdjoint(p.Conv(SAME), (5, 5))(
                example("x", 4, 5, 5), weight("w", 4, 6, 3, 3)
            ),
            0,
        ),
        (p.Dot(((1,), (0,)))(example("x", 4, 5), weight("w", 5, 4)), 1),
        (p.Dot(((0,), (1,)))(example("x", 5), weight("w", 4, 5)), 0),
    ],
)
def test_scales_and_shifts_fold_into_one_addition(layer, axis):
    graph = graph_of(scaled_and_shifted(layer, axis))
    assert [x.op.function for x in on_examples(fold_affine(graph), p.Binary)] == ["add"]
    assert_keeps_meaning(graph)


def test_folding_leaves_a_shared_kernel_to_its_other_layer():
    kernel = weight("w", 4, 4, 3, 3)
    first = scaled_and_shifted(p.Conv(SAME)(example("x", 4, 5, 5), kernel))
    assert_keeps_meaning(graph_of(p.Conv(SAME)(first, kernel)))


@pytest.mark.parametrize(
    "results",
    [
        lambda y: [y * per_channel("along_the_width", y, 2)],
        lambda y: [y * per_channel("scale", y), y],
        lambda y: [y * per_channel("scale", y) + y],
        lambda y: [per_channel("dividend", y) / y],
        lambda y: [y * b.broadcast(example("gate", 4), y.shape, (0,))],
        lambda y: [y * b.broadcast(b.batch_sum(example("gate", 4)), y.shape, (0,))],
    ],
)
def test_nothing_else_folds(results):
    graph = graph_of(*results(conv(example("x", 4, 4, 4), 4, SAME)))
    assert [isinstance(y.operands[1].op, p.Argument) for y in ops(fold_affine(graph), p.Conv)] == [
        True
    ]


# Layout


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_images_are_transposed_only_on_the_way_in(target):
    y = conv(example("x", 20, 6, 6), 20, SAME)
    y = p.Concat(0)(b.binary("maximum", 0, y + per_channel("bias", y)), y)
    y = p.Reverse((1,))(b.slice_axis(p.Pad((0, 1, 0), (0, 0, 2), (0, 0, 1))(y), 2, 1, 9, 2))
    y = conv(p.Pool("max", window((2, 2)))(y), 5, SAME, name="v")
    graph = graph_of(b.sum_axes(y, (1, 2)))
    assert len(on_examples(optimise(graph, target), p.Transpose)) == 1
    assert_keeps_meaning(with_gradients(graph.results[0].node), target)


def test_an_images_patches_become_tokens_without_a_transposition():
    y = b.transpose(b.reshape(conv(example("x", 20, 4, 6), 24, SAME), (24, 24)), (1, 0))
    graph = graph_of(b.unary("tanh", y))
    assert len(on_examples(optimise(graph, "cpu"), p.Transpose)) == 1
    assert_keeps_meaning(graph)


def test_a_transposition_passes_a_reshape_only_where_that_keeps_the_meaning():
    x = example("x", 2, 3, 4)
    shapes = [(24,), (6, 4), (4, 6), (2, 12), (12, 2), (3, 8), (2, 2, 6), (3, 2, 2, 2), (2, 1, 12)]
    orders = list(permutations(range(3)))
    graph = graph_of(*(b.reshape(b.transpose(x, o), shape) for o in orders for shape in shapes))
    arrays = {"x": np.arange(48.0).reshape(2, 2, 3, 4)}
    np.testing.assert_equal(denote(sink_transposes(graph), arrays), denote(graph, arrays))


def test_a_transposition_that_would_renumber_taps_stays_before_the_pool():
    y = p.Pool("max", window((2, 2)))(b.transpose(example("x", 2, 4, 4), (0, 2, 1)))
    assert_keeps_meaning(with_gradients(y), draw=np.ones)
    assert_keeps_meaning(with_gradients(y), draw=lambda shape: np.indices(shape).sum(0) % 2.0)


# Convolutions on the CPU


@pytest.mark.parametrize(
    ("sliding", "groups"),
    [
        (window((1, 1)), 1),
        (window((1, 1), stride=2, padding=(1, 2)), 1),
        (SAME, 4),
        (window((3, 3), stride=2, padding=(0, 1)), 4),
        (window((5, 5), stride=2, dilation=2, padding=(4, 4)), 4),
    ],
)
def test_pointwise_and_depthwise_convs_leave_no_convolution(sliding, groups):
    graph = with_gradients(conv(example("x", 4, 8, 6), 4, sliding, groups))
    assert not ops(optimise(graph, "cpu"), ChannelsLast)
    assert_keeps_meaning(graph)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("channels", [3, 8])
def test_narrow_convs_give_two_columns_at_once(channels, stride):
    y = conv(example("x", channels, 5, 8), 6, window((3, 3), stride, padding=(2 - stride, 1)))
    assert [x.shape[-1] for x in ops(optimise(graph_of(y), "cpu"), ChannelsLast)] == [12]
    assert_keeps_meaning(with_gradients(y))


def test_a_strided_stem_reads_its_columns_as_channels():
    graph = graph_of(conv(example("x", 3, 9, 12), 20, window((7, 7), 2, padding=(3, 3))))
    (stem,) = ops(optimise(graph, "cpu"), ChannelsLast)
    assert stem.operands[1].shape == (7, 4, 6, 20)
    assert_keeps_meaning(graph)


def test_dense_adjoints_become_plain_convs():
    graph = with_gradients(conv(example("x", 20, 7, 7), 18, window((3, 3), [1, 2], padding=(1, 1))))
    for x in ops(optimise(graph, "cpu"), ChannelsLast):
        assert isinstance(x.op, ExchangedKernelAdjoint) or isinstance(x.op.op, p.Conv)
    assert_keeps_meaning(graph)


@pytest.mark.parametrize("channels", [64, 128])
def test_cells_under_a_kernels_zeros_leave_no_trace(channels):
    graph = graph_of(conv(example("x", channels, 12, 12), channels, SAME))
    x = np.random.default_rng(0).standard_normal((1, channels, 12, 12), np.float32)
    x[:, :, 5, 5] = 1e4
    identity = np.zeros((channels, channels, 3, 3), np.float32)
    identity[:, :, 1, 1] = np.eye(channels)
    np.testing.assert_array_equal(run(graph, {"x": x, "w": identity}, "cpu")[0], x)


@pytest.mark.parametrize(("space", "side"), [((32, 32, 32), 3), ((32, 32, 32), 5), ((256, 256), 7)])
def test_patches_never_dwarf_a_large_image(space, side):
    x = example("x", 128, *space)
    graph = with_gradients(conv(x, 128, window((side,) * len(space), padding=(side // 2,) * 2)))
    assert max(y.type.size for y in optimise(graph, "cpu").nodes) <= 8 * x.type.size


@pytest.mark.parametrize("seed", range(4))
def test_a_conv_with_many_output_channels_is_a_product_with_patches(seed):
    sliding, space = random_window(np.random.default_rng(seed), [2, 1, 3, 2][seed])
    y = conv((weight if seed == 3 else example)("x", 16, *space), 128, sliding)
    assert not ops(optimise(graph_of(y), "cpu"), ChannelsLast)
    assert_keeps_meaning(with_gradients(y))


@pytest.mark.parametrize(
    ("channels", "sliding", "widths"),
    [
        (24, SAME, (3 * 20, 3 * 24)),
        (24, window((5, 2), [1, 2], [2, 1], [(0, 3), (1, 0)]), (5 * 20, 2 * 24)),
        (24, window((3, 3), 2, padding=(1, 1)), (20, 9 * 24)),
        (3, window((7, 7), 2, padding=(3, 3)), (20, 49 * 3)),
    ],
)
def test_a_kernel_adjoint_is_one_product_of_the_fewest_copies(channels, sliding, widths):
    graph = with_gradients(conv(example("x", channels, 30, 24), 20, sliding))
    assert [x.shape for x in ops(optimise(graph, "cpu"), OuterSum)] == [widths]
    assert_keeps_meaning(graph)


@pytest.mark.parametrize(
    ("channels", "sliding"),
    [(3, SAME), (4, window((3, 2), 2, 2, [(1, 2), (0, 3)])), (24, window((1, 1)))],
)
def test_a_product_of_few_terms_on_many_rows_is_a_loop(channels, sliding):
    def of(side):
        return graph_of(conv(example("x", channels, side, side), 16, sliding))

    assert not ops(optimise(of(67), "cpu"), ChannelsLast | p.Dot)
    assert ops(optimise(of(8), "cpu"), ChannelsLast | p.Dot)
    assert_keeps_meaning(of(67))


@pytest.mark.parametrize(
    "sliding",
    [
        window((3, 3), 2, padding=(1, 1)),
        window((3, 3), 2),
        window((4, 3), [3, 1], padding=[(0, 3), (2, 0)]),
        window((2, 5), [3, 2], padding=[(1, 0), (0, 1)]),
    ],
)
def test_overlapping_maxima_hand_back_their_cotangents_by_phases(sliding):
    y = p.Pool("max", sliding)(b.transpose(example("x", 8, 10, 2), (2, 0, 1)))
    graph = with_gradients(p.Pool("max", sliding)(example("x", 8, 10)))
    assert not ops(overlaps_by_phases(graph), p.PoolAdjoint)
    for each in graph, with_gradients(y):
        assert_keeps_meaning(
            each, draw=lambda shape: np.random.default_rng(0).integers(-3, 1, shape) * 1.0
        )


def test_a_narrow_image_is_stored_between_a_sigmoid_and_its_padding():
    def of(channels):
        x = b.unary("sigmoid", b.transpose(example("x", 12, 12, channels), (2, 0, 1)))
        return graph_of(conv(x, channels, SAME, groups=channels))

    assert [x.shape for x in ops(optimise(of(32), "cpu"), Stored)] == [(12, 12 * 32)]
    assert not ops(optimise(of(48), "cpu"), Stored)
    assert_keeps_meaning(of(32))


def test_the_bias_and_the_relu_of_a_narrow_conv_work_on_pairs_of_columns():
    y = conv(example("x", 8, 4, 8), 6, SAME)
    graph = graph_of(b.binary("maximum", 0, y + per_channel("bias", y)))
    assert {x.shape for x in on_examples(optimise(graph, "cpu"), p.Binary)} == {(4, 4, 12)}
    assert_keeps_meaning(graph)


# Training batch norm


def test_no_sum_in_a_batch_norms_gradient_waits_for_another():
    graph = with_gradients(batch_norm(example("x", 3, 4, 5)))

    def waiting(graph):
        sums = [x for x in ops(graph, p.BatchSum) if x.origin.backward]
        return [x for x in sums if x.operands[0] in graph.downstream(sums)]

    assert waiting(graph)
    assert not waiting(factor_sums(simplify(graph)))
    assert_keeps_meaning(graph)


def test_a_large_depthwise_conv_under_batch_norm_is_stored_once():
    graph = with_gradients(batch_norm(conv(example("x", 8, 16, 16), 8, SAME, groups=8)))
    tuned = optimise(graph, "cpu")
    assert ops(tuned, Stored)
    assert_keeps_meaning(graph)
    stage = split(tuned).examples
    assert workspace(stage, batch=2) == ()
    assert set() < set(workspace(stage, batch=4096)) < set(stage.nodes)


def test_a_conv_is_fenced_only_where_a_sum_would_take_it_in():
    y = conv(conv(example("x", 20, 4, 4), 20, SAME), 20, SAME, name="v")
    graph = graph_of(b.sum_axes(b.binary("maximum", 0, y), (1, 2)))
    assert len(ops(optimise(graph, "cpu"), Fence)) == 1
    assert_keeps_meaning(graph)


# Stages and tiles


def test_each_node_runs_in_the_earliest_stage_that_it_can():
    bound, free, x = weight("bound", 3), weight("free", 3), example("x", 3)
    once = b.unary("exp", bound)
    each_call = once * free
    total = b.batch_sum(x * each_call)
    last = total + once
    stages = split(graph_of(last), [bound])
    outputs = [s.outputs for s in (stages.bind, stages.prepare, stages.examples, stages.finish)]
    assert outputs == [(once,), (each_call,), (total,), (last,)]


@pytest.mark.parametrize("batch", [1, 4, 8, 11])
def test_tiles_and_a_remainder_give_the_whole_batch(batch):
    x = example("x", 1 << 14)
    y = x * weight("w", 1 << 14) / p.BatchSize()()
    graph = graph_of(y, b.batch_mean(y), p.Replicate()(b.constant(2)))
    assert tile_size(split(graph).examples) == 4
    assert ("stablehlo.while" in lower(graph, batch=batch, target="cpu").text) == (batch > 4)
    assert_keeps_meaning(graph, batch=batch)


def test_coupled_examples_are_never_tiled():
    x = example("x", 1 << 16)
    graph = graph_of(x - b.batch_mean(x))
    assert "stablehlo.while" not in lower(graph, batch=5, target="cpu").text
    assert_keeps_meaning(graph, batch=5)
