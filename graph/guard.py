"""The guarded training step, which applies its update only if all is well with it."""

from dataclasses import dataclass, replace
from functools import reduce
from math import inf
from typing import Any

from . import build as b
from . import primitives as p
from .checksums import FIELDS, Checksum, factors, rows, uses, with_checksums
from .graph import Graph, Result, declaration
from .modes import derived
from .node import Node
from .optimizers import Optimizer, global_norm
from .options import DType
from .origin import Origin, at
from .program import Program

KEPT = "param", "state", "optimizer"
"""The roles of the values that a step hands on to the next."""


@dataclass(frozen=True)
class Outcome:
    applied: bool
    loss: float
    gradient_norm: float
    checksums: list[Checksum]
    """Read only if the step was refused."""


@dataclass(frozen=True)
class GuardedStep:
    """`graph` takes the arguments of mode `train`. It gives the kept values, each new or else
    each old, so that their buffers can be donated either way. Its last result is a report."""

    graph: Graph
    checksums: tuple[str, ...]
    dtype: DType

    def outcome(self, report: Any) -> Outcome:
        applied, loss, norm = map(float, report[:3])
        return Outcome(bool(applied), loss, norm, [] if applied else self.read(report))

    def read(self, report: Any) -> list[Checksum]:
        vectors = report[3:].reshape(-1, FIELDS).tolist()
        return rows(dict(zip(self.checksums, vectors, strict=True)), self.dtype)


def guarded_step(
    program: Program, optimizer: Optimizer, dtype: DType, checksums: bool = True
) -> GuardedStep:
    """All is well if the loss, the gradient and the new statistics are finite, and no checksum
    trips."""
    step, derivation = derived(program, "train", optimizer)
    if checksums:
        step = with_checksums(step, uses(step, derivation))
    checks = [x for x in step.results if x.role == "checksum"]
    (loss,) = (x.node for x in step.results if x.role == "loss")
    old = {declaration(x).name: x for x in step.arguments}

    with at(Origin("guard")):
        norm = global_norm({x: derivation.cotangents[x] for x in program.trainable})
        statistics = [b.sum_all(x) for x in program.updates.values()]
        total = b.total([loss, norm, *statistics])
        conditions = [b.compare("lt", total, inf), b.compare("gt", total, -inf)]
        table = [p.Concat(0)(*(x.node for x in checks))] if checks else []
        conditions += [_none_trips(x, dtype) for x in table]
        well = reduce(p.Logic("and"), conditions)

        def chosen(result: Result) -> Result:
            if result.node is old[result.name]:
                return result
            return replace(result, node=b.select(well, result.node, old[result.name]))

        kept = [chosen(x) for x in step.results if x.role in KEPT]
        summary = [b.reshape(x, (1,)) for x in (p.Convert()(well), loss, norm)]
        report = Result("report", "checksum", p.Concat(0)(*summary, *table))
    graph = replace(step, results=(*kept, report))
    return GuardedStep(graph, tuple(x.name for x in checks), dtype)


def _none_trips(table: Node, dtype: DType) -> Node:
    residual, rounding, size = (b.slice_axis(table, 0, x, table.shape[0], FIELDS) for x in range(3))
    fine, coarse = factors(dtype)
    threshold = fine * rounding + coarse * size if coarse else fine * rounding
    ok = p.Logic("and")(b.compare("le", residual, threshold), b.compare("lt", threshold, inf))
    return b.compare("eq", b.sum_all(b.select(ok, 0, 1)), 0)
