"""The faithfulness test, from probe to verdict. docs/verification.md says what it establishes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from threading import Event

from ..graph import checksums, modes
from ..graph.graph import Graph
from ..graph.node import Node
from ..lower import DType
from ..runtime import backend as backends
from ..runtime.arrays import REAL_DTYPES, checked
from ..runtime.backend import Backend, EngineFailure
from ..runtime.weights import generator
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, examples
from ..version import VERSION
from . import doubts, tf32
from .batch import Group, grouped, judged, worst_group
from .blas import one_blas_thread
from .case import Case, without_checksums
from .clamps import Coverage
from .derivative import check_derivatives
from .foreign.bind import side_by_side
from .judge import Judge, Judgement
from .report import Pairing, Report, Row, Run, Sight
from .rounding import PRECISIONS, K
from .sight import sensitivities, smallest_errors
from .subjects import Subject, module_subject, shipped
from .where.diagnose import diagnose
from .words import some

_DERIVATIVE_BATCH = 3
"""No derivative rule knows the batch size, so a few examples are enough to test them."""


def verify(
    case: Case,
    subjects: Callable[[Graph], Sequence[Subject]] | None = None,
    backend: Backend | None = None,
) -> Report:
    """Judge the subjects of the case's graph: by default its module, or all that netc ships."""
    with one_blas_thread():
        return _verify(case, subjects, backend or backends.backend())


def _verify(
    case: Case, subjects: Callable[[Graph], Sequence[Subject]] | None, backend: Backend
) -> Report:
    trial = _Trial(case, backend)
    case.check_memory()
    arguments = case.forward_arguments()
    for label, graph, further in case.trials(arguments):
        complete = checked("probe", graph.signature, arguments | further, REAL_DTYPES[case.dtype])
        each = (subjects or trial.subjects)(graph)
        trial.examine(graph, complete, [replace(x, path=x.path + label) for x in each])

    derivatives: list[Row] = []
    if case.mode != "infer":
        forward = modes.objective(case.program)
        count = max([_DERIVATIVE_BATCH, *(x.batch for x in forward.requirements)])
        few = examples(forward, arguments, slice(count))
        derivatives = check_derivatives(case.program, few, generator(case.seed, "directions"))
    return trial.report(derivatives)


def _outcome(subject: Subject, arguments: Arguments) -> list[Array] | EngineFailure:
    try:
        return subject.run(arguments)
    except EngineFailure as failure:
        return failure


def _unseen(sight: Mapping[Node, float]) -> list[str]:
    return [node.origin.path for node, moves in sight.items() if moves < 1]


class _Trial:
    """Gathers the findings of one verification."""

    def __init__(self, case: Case, backend: Backend) -> None:
        self.case, self.backend, self.facts = case, backend, backend.facts
        self.surveyor = tf32.Surveyor(backend)
        self.rng = generator(case.seed, "noise")
        self.runs: list[Run] = []
        self.telling: list[Row] = []
        self.doubts: list[str] = []
        self.notes: list[str] = []
        self.coverage = Coverage()
        self.sight: dict[Node, float] = {}

    def subjects(self, graph: Graph) -> list[Subject]:
        case = self.case
        if not case.foreign:
            return shipped(graph, case.batch, case.target, case.dtype, self.backend)
        module, binding = case.foreign.module, case.foreign.binding
        subject = module_subject(graph, module.text, module.label, self.backend, binding)
        return [replace(subject, sha256=module.sha256)]

    def examine(self, graph: Graph, arguments: Arguments, subjects: Sequence[Subject]) -> None:
        abandoned = Event()

        def watch(node: Node, operands: Sequence[Array]) -> None:
            if abandoned.is_set():
                raise CancelledError
            self.coverage(node, operands)

        @cache
        def groups(dtype: DType) -> list[Group]:
            return grouped(without_checksums(graph), arguments, PRECISIONS[dtype], self.rng, watch)

        def sight(dtype: DType) -> dict[Node, float]:
            return self._looked(group.judge for group in groups(dtype))

        # Compiling leaves Python idle, so the denotation is evaluated meanwhile.
        with ThreadPoolExecutor(1, "netc-denotation") as thread:
            try:
                denoting = thread.submit(sight, self.case.dtype)
                outcomes = [_outcome(subject, arguments) for subject in subjects]
                seen = denoting.result()
            except BaseException:
                abandoned.set()
                raise
        each = zip(subjects, outcomes, strict=True)
        runs = [self._run(subject, values, graph, arguments, groups) for subject, values in each]
        self.runs += runs
        self.sight = sight("tf32") if any(run.precision == "tf32" for run in runs) else seen

    def _run(
        self,
        subject: Subject,
        values: list[Array] | EngineFailure,
        graph: Graph,
        arguments: Arguments,
        groups: Callable[[DType], list[Group]],
    ) -> Run:
        dtype, code = self.case.dtype, subject.code
        run = Run(subject.target, subject.path, subject.sha256, dtype)
        if isinstance(values, EngineFailure):
            self.doubts.append(f"{run.target} {run.path} has no results to judge: {values}")
            return replace(run, failure=str(values))

        judgement = judged(groups(dtype), values)
        if code and dtype == "f32":
            has_tf32 = self.facts.has_tf32
            if any(row.status in ("wrong", "undecided") for row in judgement.rows):
                run = replace(run, tf32=(found := self.surveyor(code.text)))
                if found.allowed and not found.forbidden and (has_tf32 or found.taken):
                    judgement = judged(groups(dtype := "tf32"), values)
            elif has_tf32 and tf32.allowing(code.text):
                self.notes.append(
                    f"{run.target} allows TF32, which this device has, yet it meets the "
                    "tolerances of float32"
                )
        self._weigh(judgement, graph, arguments, dtype)
        run = replace(
            run,
            precision=dtype,
            rows=tuple(judgement.rows),
            flipped=judgement.flipped,
            checksums=tuple(checksums.read(graph, values, dtype)),
        )
        failed = any(row.status == "wrong" for row in run.rows)
        if code and (failed if self.case.locate is None else self.case.locate):
            group = worst_group(groups(dtype), run.rows)
            where = diagnose(code, arguments, group, run.rows, self.backend, self.case.sources)
            return replace(run, where=where)
        return run

    def _weigh(
        self, judgement: Judgement, graph: Graph, arguments: Arguments, dtype: DType
    ) -> None:
        """Note what the rows can't show, and keep those that do."""
        lost = doubts.lost_steps(judgement.rows, arguments, dtype)
        rows = [row for row in judgement.rows if row not in lost] if lost else judgement.rows
        self.telling += rows
        self.doubts += [judgement.doubt] if judgement.doubt else doubts.on_results(rows, dtype)
        constant = not graph.taking("rate")
        hidden = [f"the step of {some(row.result for row in lost)}"] * bool(lost)
        if constant and not lost and doubts.loses_decay(self.case.optimizer, rows, dtype):
            hidden.append("weight decay")
        for what in hidden:
            said = f"{what} is lost in the rounding of the weight itself"
            if not constant:
                self.doubts.append(said)
            elif self.case.foreign:
                self.doubts.append(f"{said}: export it with a larger rate, or one that it takes")
            else:
                self.notes.append(f"{said}, and shows only where the rate is an argument")

    def _looked(self, judges: Iterable[Judge]) -> dict[Node, float]:
        """The sight so far, with that of as many groups as it takes to see every layer."""
        sight = dict(self.sight)
        for judge in judges:
            if not sight or _unseen(sight):
                sight |= {x: max(moves, sight.get(x, 0)) for x, moves in self._look(judge).items()}
        return sight

    def _look(self, judge: Judge) -> dict[Node, float]:
        """How well this group of examples shows each layer."""
        forward = self.case.forward_graph()
        if not any(x.role in ("output", "loss") for x in judge.graph.results):
            judge = Judge(forward, judge.arguments, judge.precision, self.rng)
        each = zip(judge.graph.results, judge.cell_tolerances, strict=True)
        tolerances = {r.name: t for r, t in each if r.role in ("output", "loss")}
        graph = judge.graph if self.case.mode == "infer" else forward
        return sensitivities(graph, judge.arguments, tolerances, self.rng)

    def report(self, derivatives: Sequence[Row]) -> Report:
        case, foreign, facts = self.case, self.case.foreign, self.facts
        notes = self.notes
        if unseen := _unseen(self.sight):
            self.doubts.append(
                f"the result is blind to {some(unseen)}: under these weights and inputs, "
                "an error as large as the layer's own output would pass"
            )
        if one_sided := self.coverage.one_sided():
            notes.append(f"only one side of the clamp was reached in {some(one_sided)}")
        if unreturned := case.unreturned():
            notes.append(f"the verdict leaves out {some(unreturned)}, which no result is bound to")
        if foreign and foreign.embedded:
            notes.append(
                f"the module has no argument for {some(foreign.embedded)}, and is taken to embed "
                "the weights that were given: the verdict holds for those alone"
            )
        if foreign and foreign.module.dynamic:
            notes.append(f"the module takes any batch, and was refined to one of {case.batch}")
        pairs = side_by_side(foreign, case.graph(case.optimizer)) if foreign else []
        sees_layers = any(row.role in ("output", "loss") for row in self.telling)
        return Report(
            net=case.program.name,
            mode=case.mode,
            dtype=case.dtype,
            batch=case.batch,
            seed=case.seed,
            device=facts.description,
            versions={"netc": VERSION, **facts.versions, "numpy": version("numpy")},
            k=K,
            runs=tuple(self.runs),
            sight=Sight(*smallest_errors(self.telling, self.sight if sees_layers else {})),
            derivatives=tuple(derivatives),
            doubts=tuple(dict.fromkeys(self.doubts)),
            notes=tuple(dict.fromkeys(notes)),
            bound_by=foreign.binding.how if foreign else None,
            binding=tuple(Pairing(*pair[:4]) for pair in pairs),
        )
