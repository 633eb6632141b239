"""The faithfulness test, from probe to verdict. docs/verification.md says what it establishes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from ..graph import modes
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.optimizers import Optimizer
from ..graph.program import Program
from ..lower import DType, Target
from ..runtime.arrays import REAL_DTYPES, checked
from ..runtime.engine import default_device, describe
from ..runtime.weights import generator
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of, denote, examples, groups
from . import probe
from .clamps import Coverage, clear_kinks
from .derivative import check_derivatives
from .judge import Judge
from .report import Report, Row, Run
from .rounding import PRECISIONS, K
from .sight import sensitivities
from .subjects import Subject, shipped

_DERIVATIVE_BATCH = 3
"""No derivative rule knows the batch size, so a few examples are enough to test them."""


@dataclass(frozen=True)
class Case:
    """What to verify."""

    program: Program
    """The net, as elaborated for `mode`."""
    training: Program
    """The net in training with nothing frozen, in which the probe's statistics are calibrated."""
    mode: modes.Mode = "infer"
    optimizer: Optimizer = field(default_factory=Optimizer)
    batch: int = 4
    dtype: DType = "f32"
    target: Target | None = None
    seed: int = 0
    weights: Arguments | None = None
    given: Arguments = field(default_factory=dict[str, Array])
    """The user's own inputs and targets."""


@dataclass
class _Findings:
    runs: list[Run] = field(default_factory=list[Run])
    doubts: list[str] = field(default_factory=list[str])
    coverage: Coverage = field(default_factory=Coverage)
    sight: dict[Node, float] = field(default_factory=dict[Node, float])

    @property
    def unseen(self) -> list[str]:
        return [node.origin.path for node, moves in self.sight.items() if moves < 1]


def verify(
    case: Case, subjects: Callable[[Graph], Sequence[Subject]] | None = None, device: Any = None
) -> Report:
    """Judge the subjects of the case's graph: by default, all that netc would ship."""
    device = device or default_device()
    found = _Findings()
    arguments = _forward_arguments(case)
    for label, graph, further in _trials(case, arguments):
        judged = (
            subjects(graph)
            if subjects
            else shipped(graph, case.batch, case.target, case.dtype, device)
        )
        complete = checked("probe", graph.signature, arguments | further, REAL_DTYPES[case.dtype])
        _judge(case, graph, complete, [replace(x, path=x.path + label) for x in judged], found)

    derivatives: list[Row] = []
    if case.mode != "infer":
        forward = modes.objective(case.program)
        count = max([_DERIVATIVE_BATCH, *(x.batch for x in forward.requirements)])
        few = examples(forward, arguments, slice(count))
        derivatives = check_derivatives(case.program, few, generator(case.seed, "directions"))
    if found.unseen:
        found.doubts.append(
            f"the result is blind to {_some(found.unseen)}: under these weights and inputs, "
            "an error as large as the layer's own output would pass"
        )
    one_sided = found.coverage.one_sided()
    notes = [f"only one side of the clamp was reached in {_some(one_sided)}"] if one_sided else []
    return Report(
        net=case.program.name,
        mode=case.mode,
        dtype=case.dtype,
        batch=case.batch,
        seed=case.seed,
        device=describe(device),
        versions={name: version(name) for name in ("netc", "jax", "jaxlib", "numpy")},
        k=K,
        runs=tuple(found.runs),
        derivatives=tuple(derivatives),
        doubts=tuple(dict.fromkeys(found.doubts)),
        notes=tuple(notes),
    )


def _forward_graph(case: Case) -> Graph:
    return (modes.inference if case.mode == "infer" else modes.objective)(case.program)


def _forward_arguments(case: Case) -> dict[str, Array]:
    forward = _forward_graph(case)
    forward.check_batch(case.batch)
    arguments = probe.draw_examples(forward.signature, case.batch, case.seed, case.given)
    if case.weights is not None:
        return arguments | dict(case.weights)
    arguments |= probe.draw_weights(case.training, case.seed, case.given)
    if case.mode != "infer":
        arguments |= probe.unsettled_state(forward, arguments, case.seed)
        clear_kinks(forward, arguments)
    return arguments


def _trials(case: Case, arguments: Arguments) -> Iterator[tuple[str, Graph, dict[str, Array]]]:
    """Each graph to judge, with a label and the arguments that it takes beyond the forward ones."""
    if case.mode != "train":
        yield "", modes.graph_of(case.program, case.mode, case.optimizer), {}
        return
    backward = modes.gradient(case.program)
    results = zip(backward.results, denote(backward, arguments), strict=True)
    gradients = {result.name: value for result, value in results if result.role == "gradient"}
    norm = float(np.sqrt(sum(np.vdot(g, g) for g in gradients.values())))
    clip = case.optimizer.clip
    limits = {"": clip}
    if clip is not None and 0 < norm < np.inf:
        # The limit is a constant of the module, so its other side takes a second module.
        limits = {", clipping": clip, ", not clipping": 2 * norm}
        if norm < clip:
            limits = {", not clipping": clip, ", clipping": norm / 2}
    for label, limit in limits.items():
        graph = modes.training_step(case.program, replace(case.optimizer, clip=limit))
        factor = limit / norm if limit is not None and limit < norm else 1
        clipped = {name: factor * g for name, g in gradients.items()}
        moved = f" (limit moved to {limit:.3g})" if limit != clip else ""
        yield label + moved, graph, probe.draw_optimizer(graph, arguments, clipped, case.seed)


def _judge(
    case: Case, graph: Graph, arguments: Arguments, subjects: Sequence[Subject], found: _Findings
) -> None:
    """Run each subject on the whole batch, and judge it one group of examples at a time."""
    rng = generator(case.seed, "noise")
    returned = [subject.run(arguments) for subject in subjects]
    runs = [Run(subject.target, subject.path, subject.sha256, ()) for subject in subjects]
    start = 0
    for group in groups(graph, arguments):
        judge = Judge(graph, group, PRECISIONS[case.dtype], rng, found.coverage)
        stop = start + batch_of(graph, group)
        for index, values in enumerate(returned):
            pairs = zip(values, graph.results, strict=True)
            judgement = judge([x[start:stop] if r.node.type.per_example else x for x, r in pairs])
            rows = [
                row if row.example is None else replace(row, example=start + row.example)
                for row in judgement.rows
            ]
            run = runs[index]
            runs[index] = replace(
                run, rows=(*run.rows, *rows), flipped=run.flipped + judgement.flipped
            )
            found.doubts += [judgement.doubt] if judgement.doubt else _doubts(case, rows, group)
        if not found.sight or found.unseen:
            _look(case, judge, found, rng)
        start = stop
    found.runs += runs


def _look(case: Case, judge: Judge, found: _Findings, rng: np.random.Generator) -> None:
    """Note how well this group of examples shows each layer."""
    each = zip(judge.graph.results, judge.tolerances, strict=True)
    tolerances: Mapping[str, Array] = {r.name: t for r, t in each if r.role in ("output", "loss")}
    for node, moves in sensitivities(
        _forward_graph(case), judge.arguments, tolerances, rng
    ).items():
        found.sight[node] = max(moves, found.sight.get(node, 0))


def _doubts(case: Case, rows: Sequence[Row], arguments: Arguments) -> list[str]:
    doubts: list[str] = []
    if undecided := [row.result for row in rows if row.status == "undecided"]:
        doubts.append(
            f"{_some(undecided)} can't be judged: the denotation is not finite, or leaves the "
            f"range of {case.dtype}. Does a weight or an input need a range?"
        )
    unit = PRECISIONS[case.dtype].unit
    if lost := [
        row.result
        for row in rows
        if (row.role, row.status) == ("param", "ok")
        and row.size < K * unit * np.abs(arguments[row.result]).max()
    ]:
        doubts.append(
            f"the step of {_some(lost)} is lost in the rounding of the weight itself: "
            "verify with a larger --lr, or with none"
        )
    return doubts


def _some(names: Sequence[str]) -> str:
    first, *rest = dict.fromkeys(name or "the net's body" for name in names)
    return ", ".join([first, *rest[:2]]) + f" and {len(rest) - 2} more" * (len(rest) > 2)
