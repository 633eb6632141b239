"""The probe: arguments for a graph, under which its faults show. What the user gave is kept."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..graph.graph import Graph
from ..graph.primitives import Argument, Reshape, Slice, Transpose
from ..graph.program import Program
from ..graph.types import Bool, Index, Real
from ..graph.weights import Fill, Range
from ..runtime.weights import generator, initial
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments
from .calibrate import calibrate, calibration_graph
from .clamps import thresholds

_CALIBRATION_CELLS = 1 << 20
"""Weights are calibrated on as many examples as fill the widest layer with this many cells."""


def draw_examples(
    declared: Iterable[Argument], batch: int, seed: int, given: Arguments
) -> dict[str, Array]:
    """The per-example arguments among those declared."""
    return {
        x.name: given[x.name] if x.name in given else _examples(x, batch, generator(seed, x.name))
        for x in declared
        if x.type.per_example
    }


def draw_reaching(graph: Graph, batch: int, seed: int, given: Arguments) -> dict[str, Array]:
    """The graph's examples. An input that is clamped as it stands is spread past the thresholds."""
    drawn = draw_examples(graph.signature, batch, seed, given)
    for x, kinks in thresholds(graph).items():
        while isinstance(x.op, Reshape | Transpose | Slice):
            x = x.operands[0]
        if isinstance(x.op, Argument) and x.op.role == "input" and x.op.name not in given:
            drawn[x.op.name] = _within(drawn[x.op.name] * max(1, *map(abs, kinks)), x.op.range)
    return drawn


def draw_weights(training: Program, seed: int, given: Arguments) -> dict[str, Array]:
    """Params and state, calibrated on the inputs that were given and on random ones."""
    graph = calibration_graph(training)
    widest = max((node.type.size for node in graph.nodes if node.type.per_example), default=1)
    count = max(2, min(_CALIBRATION_CELLS // widest, 32), *(x.batch for x in graph.requirements))
    arguments = {
        name: np.concatenate([given[name], drawn])[:count] if name in given else drawn
        for name, drawn in draw_reaching(graph, count, seed, {}).items()
    }
    declared = graph.taking("param", "state")
    arguments |= {x.name: _weight(x, generator(seed, x.name)) for x in declared}
    calibrate(training, arguments, generator(seed, "calibration"))
    return {x.name: arguments[x.name] for x in declared}


def unsettled_state(graph: Graph, weights: Arguments, seed: int) -> dict[str, Array]:
    """State near the batch's statistics but not equal to them, so that both show in an update."""
    return {
        x.name: _within(weights[x.name] * _near_one(x, generator(seed, x.name)), x.range)
        for x in graph.taking("state")
    }


def draw_optimizer(
    graph: Graph, weights: Arguments, gradients: Mapping[str, Array], seed: int
) -> dict[str, Array]:
    """Moments of the size of their gradient, and a rate that makes steps as large as weights."""
    sizes = {name: float(np.sqrt(np.mean(g * g))) for name, g in gradients.items()}
    # A gradient that is truly zero is all rounding noise, which is no size to follow.
    real = [x for x in sizes.values() if 1e-9 * max(sizes.values()) < x < np.inf]
    typical = float(np.median(real or [1]))
    sizes = {name: x if 1e-4 * typical < x < np.inf else typical for name, x in sizes.items()}
    drawn: dict[str, Array] = {}
    for x in graph.taking("optimizer", "rate"):
        rng = generator(seed, x.name)
        param, _, slot = x.name.removeprefix("optimizer.").rpartition(".")
        size = sizes.get(param, typical)
        match slot:
            case "rate" if "optimizer.steps" in drawn:  # Adam's step has size 1 at any gradient
                value = _near_one(x, rng) * _in_room(1, graph, weights, dict.fromkeys(sizes, 1))
            case "rate":
                ratios = [np.abs(weights[name]).mean() / sizes[name] for name in sizes]
                rate = float(np.clip(np.median(ratios), 1, 1e4))
                value = _near_one(x, rng) * _in_room(rate, graph, weights, sizes)
            case "steps":
                value = rng.integers(1, 8, ())
            case "square":
                value = _near_one(x, rng) * size**2
            case _:
                value = rng.standard_normal(x.type.shape) * size
        drawn[x.name] = np.asarray(value, np.float32)
    return drawn


def _in_room(rate: float, graph: Graph, weights: Arguments, sizes: Mapping[str, float]) -> float:
    """A step that stops at the end of a param's range says nothing of its gradient."""
    for x in graph.taking("param"):
        room = np.minimum(weights[x.name] - x.range.low, x.range.high - weights[x.name])
        if x.name in sizes and (typical := float(np.median(room))) > 0:
            rate = min(rate, typical / sizes[x.name] / 8)
    return rate


def _weight(argument: Argument, rng: np.random.Generator) -> Array:
    """A weight that starts out constant gets noise: a zero bias would hide a wrong fold."""
    if isinstance(argument.initialiser, Fill):
        value = argument.initialiser.value
        return _within(value + max(1, abs(value)) * (_near_one(argument, rng) - 1), argument.range)
    if argument.initialiser is None:
        return _within(_near_one(argument, rng) - 1, argument.range)
    return initial(argument, rng)


def _examples(argument: Argument, batch: int, rng: np.random.Generator) -> Array:
    shape = argument.type.batched(batch)
    match argument.type.kind:
        case Bool():
            return rng.random(shape) < 0.75
        case Index(size):
            return rng.integers(0, size, shape, np.int32)
        case Real() if argument.role == "input":
            # Examples differ in each channel's mean, which survives pooling.
            offsets = rng.spawn(1)[0].standard_normal(shape[:2] + (1,) * len(shape[2:]))
            values = rng.standard_normal(shape, np.float32)
            return _within(np.add(values, offsets / 2, out=values), argument.range)
        case Real() if argument.role == "target" and argument.type.shape[-1:] > (1,):
            # Probabilities suit a cross-entropy, and a regression doesn't mind them.
            return _within(rng.dirichlet(np.full(shape[-1], 0.5), shape[:-1]), argument.range)
        case Real():
            return rng.random(shape, np.float32)


def _near_one(argument: Argument, rng: np.random.Generator) -> Array:
    return rng.uniform(0.5, 1.5, argument.type.shape)


def _within(values: Array, valid: Range) -> Array:
    """Reflect strays back into the range, where clipping would pile them up on its ends.

    It works in place, since a batch of inputs is the largest array that the harness holds.
    """
    values = np.asarray(values)
    np.subtract(2 * valid.low, values, out=values, where=values < valid.low)
    np.subtract(2 * valid.high, values, out=values, where=values > valid.high)
    return np.asarray(values.clip(valid.low, valid.high, out=values), np.float32)
