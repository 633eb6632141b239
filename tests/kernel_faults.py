"""Faults inside the lowered kernels of a guarded step, where no checksum's inputs are touched.

They are spliced in after the target's last rewrite. Each has a switch, so one compiled step serves
many. This is for nets with one product in each layer.
"""

from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np

import netc
from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph.checksums import is_checksum
from netc.graph.cost import is_product
from netc.graph.graph import Result, rewrite
from netc.graph.guard import guarded_step
from netc.graph.optimizers import Optimizer
from netc.graph.origin import Origin
from netc.graph.types import Type
from netc.lower.primitives import ChannelsLast, Fence, OuterSum, Stored
from netc.lower.targets import optimise
from netc.runtime.arrays import checked
from netc.runtime.model import Model
from netc.runtime.weights import initialise
from netc.verify.probe import draw_examples

KINDS = "rows out of order", "flipped kernel", "dropped example", "exponent bit", "orthogonal to W"
_MOVES = p.Reshape | p.Transpose | Fence | Stored


@dataclass(frozen=True)
class Fault:
    layer: str
    kernel: str
    kind: str
    seed: int = 0
    """Picks the rows, the example, the bit, or the error. With 0, all rows are reversed."""

    @property
    def overwrites(self):
        """Whether it spoils what the kernel writes, rather than what it reads."""
        return self.kind in KINDS[3:] or (self.kind, self.kernel) == ("flipped kernel", "dW")


def kernel_of(node):
    """The layer and the kernel, if the node is one of the net's own products."""
    if not is_product(node) or is_checksum(node):
        return None
    backward = "dx" if node.type.per_example else "dW"
    return node.origin.path, backward if node.origin.backward else "y"


def random_faults(net, count, seed=0):
    """As many of each kind, in any kernel that can have it."""
    rng = np.random.default_rng(seed)
    kernels = [x for x in map(kernel_of, net.graph("grad").nodes) if x]
    gradients = [x for x in kernels if x[1] == "dW"]
    kinds = (KINDS[number % len(KINDS)] for number in range(count))
    return [
        Fault(*map(str, rng.choice(gradients if kind == KINDS[-1] else kernels)), kind, number)
        for number, kind in enumerate(kinds)
    ]


def lowered_with(faults, graph, target):
    """The lowered graph with `fault.on` and more as further arguments, and for each fault the
    nodes from its kernel's result to that result in the layout of the graph as written."""

    def marked(node, _):
        kernel = kernel_of(node)
        return kernel and replace(node, origin=Origin("/".join(kernel)))

    graph = optimise(rewrite(graph, marked), target)
    switch = _argument("fault.on", Type(()))
    dropped = _argument("fault.dropped", Type((), per_example=True))
    added, changes, exits = [switch, dropped], {}, {}
    for number, fault in enumerate(faults):
        nodes = [x for x in graph.nodes if x.origin.path == f"{fault.layer}/{fault.kernel}"]
        exits[fault] = chain = nodes[-1:]
        while isinstance(chain[0].op, _MOVES):
            chain.insert(0, chain[0].operands[0])
        if fault.overwrites:
            added.append(wrong := _argument(f"fault.{number}", chain[0].type))
            changes.setdefault(chain[0], []).append(_overwriting(wrong))
            continue
        cores = _multiplications(nodes)
        for core, mirrored in zip(cores, reversed(cores), strict=True):
            other = mirrored.operands[1] if cores[1:] else None
            change = _misreading(fault, b.compare("eq", switch, number), dropped, other)
            changes.setdefault(core, []).insert(0, change)

    new = {}

    def spoilt(node, old):
        for change in changes.get(old, ()):
            node = change(node)
        return new.setdefault(old, node)

    graph = rewrite(replace(graph, arguments=(*graph.arguments, *added)), spoilt)
    return graph, {fault: [new[x] for x in chain] for fault, chain in exits.items()}


def always(fault):
    """Takes the place of `optimise`, for a fault in what a kernel reads that is never off."""

    def switched_on(node, _):
        if isinstance(node.op, p.Argument) and node.op.name.startswith("fault."):
            return b.zeros_like(node)
        return None

    def lowering(graph, target):
        lowered, _ = lowered_with([fault], graph, target)
        return replace(rewrite(lowered, switched_on), arguments=graph.arguments)

    return lowering


def _argument(name, type):
    return p.Argument(name, "input", type)()


def _multiplications(nodes):
    """The kernel's conv or dot, or else the term of each tap of a depthwise conv."""
    products = [x for x in nodes if isinstance(x.op, ChannelsLast | p.Dot | OuterSum)]
    return products or [x for x in nodes if x.op == p.Binary("multiply") and x.type.per_example]


def _overwriting(wrong):
    return lambda result: b.select(b.compare("ne", wrong, 0), wrong, result)


def _misreading(fault, on, dropped, mirrored_tap):
    def change(core):
        x, w = core.operands
        if fault.kind == "dropped example":
            x = b.select(p.Logic("and")(on, b.compare("eq", dropped, 1)), 0, x)
        elif fault.kind == "flipped kernel":
            axes = (0, 1) if isinstance(core.op, ChannelsLast) else (0,)
            w = b.select(on, mirrored_tap or p.Reverse(axes)(w), w)
        else:
            rows = x.shape[0]
            row = fault.seed % (rows // 2)
            marks = tuple(float(not fault.seed or n in (row, rows - 1 - row)) for n in range(rows))
            chosen = b.select(on, p.Constant(marks, (rows,))(), 0)
            chosen = b.compare("eq", b.broadcast(chosen, x.shape, (0,)), 1)
            x = b.select(chosen, p.Reverse((0,))(x), x)
        return core.op(x, w)

    return change


class FaultyStep:
    """A guarded step of plain sgd, as `netc train` runs it on a CPU, with faults to switch on."""

    def __init__(self, net, faults):
        self.step = guarded_step(net.program(True), Optimizer("sgd", 0.1), "f32")
        self._faults = list(faults)
        graph, self._exits = lowered_with(faults, self.step.graph, "cpu")
        self._shown = list(dict.fromkeys(chain[0] for chain in self._exits.values()))
        shown = (Result(f"kernel.{n}", "output", x) for n, x in enumerate(self._shown))
        self._graph = replace(graph, results=(*shown, *graph.results))
        with patch("netc.runtime.model.optimise", lambda graph, _: graph):
            self._model = Model(self._graph, {}, target="cpu")

    def bind(self, arguments):
        """Take these weights and this batch, and give the report of a step with no fault."""
        self._batch = next(
            len(arguments[x.name]) for x in self.step.graph.signature if x.type.per_example
        )
        self._arguments = {
            x.name: np.asarray(arguments.get(x.name, np.zeros(x.type.batched(self._batch))), "f4")
            for x in self._graph.signature
        }
        self._clean, _, report = self._run({"fault.on": -1})
        return report

    def __call__(self, fault):
        """The relative change of the kernel's result, the kept values, and the report."""
        number, rng = self._faults.index(fault), np.random.default_rng(fault.seed)
        result = self._exits[fault][0]
        clean = self._clean[result]
        given = {"fault.on": number, "fault.dropped": rng.permutation(self._batch) == 0}
        if fault.overwrites:
            given[f"fault.{number}"] = self._wrong(fault, clean, rng)
        shown, kept, report = self._run(given)
        with np.errstate(invalid="ignore"):
            change = np.linalg.norm(shown[result].astype(float) - clean) / np.linalg.norm(clean)
        return float(np.nan_to_num(change, nan=np.inf)), kept, report

    def _run(self, given):
        arguments = self._arguments | {name: np.asarray(x, "f4") for name, x in given.items()}
        *results, report = self._model(*arguments.values())
        count = len(self._shown)
        return dict(zip(self._shown, results, strict=False)), results[count:], report

    def _wrong(self, fault, clean, rng):
        """What the kernel writes in place of its result, wherever that is not zero."""
        wrong = np.zeros(clean.size, "f4")
        if fault.kind == "exponent bit":
            cell = rng.integers(clean.size)
            wrong.view("u4")[cell] = clean.ravel().view("u4")[cell] ^ (1 << rng.integers(23, 31))
            return wrong.reshape(clean.shape)

        places = np.arange(clean.size).reshape(clean.shape)
        for x in self._exits[fault][1:]:
            transposes = isinstance(x.op, p.Transpose)
            places = places.transpose(x.op.permutation) if transposes else places.reshape(x.shape)
        gradient, weights = clean.ravel()[places], self._arguments[f"{fault.layer}.weight"]
        assert gradient.shape == weights.shape
        if fault.kind == "flipped kernel":
            wrong[places] = np.flip(gradient, (2, 3) if weights[0, 0].size > 1 else 0)
        else:
            error = _orthogonal(rng.standard_normal(weights.shape), weights.astype(float))
            size = 10 ** rng.uniform(-3, 0) * np.linalg.norm(gradient) / np.linalg.norm(error)
            wrong[places] = gradient + size * error
        return wrong.reshape(clean.shape)


def _orthogonal(error, weights):
    """In every input channel and every output channel, so that no sum of the identity sees it."""
    for _ in range(30):
        for kept in (0, 1):
            axes = tuple(axis for axis in range(weights.ndim) if axis != kept)
            along = (error * weights).sum(axes, keepdims=True)
            error = error - weights * along / (weights**2).sum(axes, keepdims=True)
    return error


def first_step(graph, batch, seed=0):
    """The arguments of a step from initial weights, on random examples."""
    shared = initialise([x for x in graph.signature if not x.type.per_example], seed)
    given = shared | draw_examples(graph.signature, batch, seed, {})
    return checked("arguments", graph.signature, given, np.float32)


LAYER = """
net wide(x: [4096, 256]) { x |> dense(256, bias = false) as layer }
loss(y) against (dy: [4096, 256]) { sum(y * dy) }
"""


def identity_ratios(seeds):
    """For a weight gradient that misreads its rows, the identity's residual over the clean one."""
    faults = {
        "rows reversed": Fault("layer", "dW", "rows out of order"),
        "two rows swapped": Fault("layer", "dW", "rows out of order", 1),
    }
    faulty = FaultyStep(netc.loads(LAYER), faults.values())

    def residual(report):
        return next(x.residual for x in faulty.step.read(report) if x.kernel == "y=dW")

    ratios = {name: [] for name in faults}
    for seed in range(seeds):
        clean = residual(faulty.bind(first_step(faulty.step.graph, 1, seed)))
        for name, fault in faults.items():
            ratios[name].append(residual(faulty(fault)[-1]) / clean)
    return ratios
