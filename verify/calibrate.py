"""Tune random weights, layer by layer, until a fault anywhere would show in the result.

Freshly initialised weights hide faults: activations die away, ReLU6 never reaches 6, and a
variance near 1 drowns its epsilon.
"""

import numpy as np

from ..graph import primitives as p
from ..graph.build import filled_with
from ..graph.cost import is_product
from ..graph.graph import Graph, Result, declaration
from ..graph.node import Node
from ..graph.program import Program
from ..semantics.arrays import Array
from .clamps import free_bias, reach_both_sides, thresholds
from .sweep import Sweep

_VARIANCE_IN_EPSILONS = 100
_LIFT = 0.75
"""Normalising and then clamping half the cells magnifies any disturbance by a fifth, which over
dozens of layers buries faults in rounding. Lifted by this much, only a quarter are clamped."""


def calibration_graph(training: Program) -> Graph:
    """The outputs and the new state in training, where batch statistics keep layers in scale."""
    results = [Result(name, "output", node) for name, node in training.outputs.items()]
    results += [
        Result(declaration(old).name, "state", new) for old, new in training.updates.items()
    ]
    arguments = training.inputs + training.params + training.state + training.randoms
    return Graph(training.name, arguments, tuple(results), training.requirements)


def calibrate(training: Program, arguments: dict[str, Array], rng: np.random.Generator) -> None:
    sweep = Sweep(calibration_graph(training), arguments)
    clamped = thresholds(sweep.graph)
    latest: Node | None = None  # the weight of the last product, until a clamp follows it
    normalised = False
    excess = 1.0  # by which shrinking a frozen variance has magnified what it normalises
    for node in sweep:
        if is_product(node) and (weight := _free_weight(sweep, node)):
            _scale(sweep, latest := weight, 1 / _root_mean_square(sweep[node]))
            sweep.settle(node)
            excess = 1.0
        elif guarded := _guarded_root(node):
            variance, goal = guarded[0], _visible_variance(guarded[1])
            if stored := _free(sweep, variance, "state"):
                excess = np.sqrt(_shrink_stored(sweep, stored, goal))
            elif latest:
                _shrink_layer(sweep, latest, variance, goal)
                latest, normalised = None, True
        elif excess > 1 and (scale := _own_scale(sweep, node)):
            _scale(sweep, scale, 1 / excess)
            excess = 1.0
        if node in clamped:
            if bias := free_bias(sweep, node):
                if normalised:
                    bias.move(sweep, np.full(bias.param.shape, _LIFT))
                reach_both_sides(sweep, node, bias, clamped[node], rng)
            elif grown := _own_scale(sweep, node) or latest:  # no bias: grow until it gets there
                size = max(map(abs, clamped[node])) / 2
                _scale(sweep, grown, max(1, size / _root_mean_square(sweep[node])))
            sweep.settle(node)
            latest, normalised = None, False
    for old, new in training.updates.items():
        _settle_state(sweep, old, new)


def _free_weight(sweep: Sweep, product: Node) -> Node | None:
    return next(filter(None, (_free(sweep, x, "param") for x in product.operands)), None)


def _own_scale(sweep: Sweep, node: Node) -> Node | None:
    scales = node.op in (p.Binary("multiply"), p.Binary("divide"))
    return _free_weight(sweep, node) if scales else None


def _free(sweep: Sweep, x: Node, role: p.Role) -> Node | None:
    """The argument of which x is a rearrangement, if it may still be changed."""
    while isinstance(x.op, p.Reshape | p.Transpose | p.Reverse | p.Broadcast):
        x = x.operands[0]
    free = isinstance(x.op, p.Argument) and x.op.role == role and x not in sweep.settled
    return x if free else None


def _guarded_root(node: Node) -> tuple[Node, float] | None:
    """v and ε, if the node is √(v + ε) or its reciprocal."""
    if node.op in (p.Unary("sqrt"), p.Unary("rsqrt")) and node.operands[0].op == p.Binary("add"):
        terms = node.operands[0].operands
        for variance, other in (terms, terms[::-1]):
            if (epsilon := filled_with(other)) and epsilon > 0:
                return variance, epsilon
    return None


def _visible_variance(epsilon: float) -> float:
    """One of which ε is a visible part. Below 1e-4, a layer would be lost in its own bias."""
    return max(_VARIANCE_IN_EPSILONS * epsilon, 1e-4)


def _shrink_stored(sweep: Sweep, variance: Node, goal: float) -> float:
    """Shrink a variance that no batch updates, and say by what factor."""
    factor = max(1, float(np.median(sweep.argument(variance))) / goal)
    _scale(sweep, variance, 1 / factor)
    return factor


def _shrink_layer(sweep: Sweep, weight: Node, variance: Node, goal: float) -> None:
    """Shrink the layer that is about to be normalised."""
    before, old = float(np.median(sweep[variance])), sweep.argument(weight)
    if before > goal:
        _scale(sweep, weight, np.sqrt(goal / before))
        if np.median(sweep[variance]) > 2 * goal:  # the variance wasn't this layer's alone
            sweep.assign(weight, old)


def _settle_state(sweep: Sweep, old: Node, new: Node) -> None:
    """Where a running average s ↦ a·s + b would end up on this batch: b / (1 − a)."""
    start, first = sweep.argument(old), sweep[new][0]
    sweep.assign(old, start + 1)
    with np.errstate(all="ignore"):
        slope = (sweep[new][0] - first) / (sweep.argument(old).astype(float) - start)
        fixed = (first - slope * start) / (1 - slope)
    sweep.assign(old, np.where(np.abs(slope) < 1 - 1e-6, fixed, start))


def _scale(sweep: Sweep, weight: Node, factor: float) -> None:
    if 0 < factor < np.inf:
        sweep.assign(weight, sweep.argument(weight) * factor)


def _root_mean_square(x: Array) -> float:
    return float(np.sqrt(np.mean(x * x))) or np.nan
