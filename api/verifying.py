"""`Net.verify`"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..graph.errors import NetcError
from ..graph.modes import Mode
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Target
from .choices import as_optimizer, check_running, choose

if TYPE_CHECKING:
    from ..verify.report import Report
    from .compiled import Values
    from .net import Net
    from .weights import Weights


def verify(
    net: Net,
    batch: int | None = None,
    *,
    mode: Mode = "infer",
    target: Target | None = None,
    dtype: DType = "f32",
    optimizer: Optimizer | Method = "sgd",
    weights: Weights | None = None,
    inputs: Values | None = None,
    seed: int = 0,
) -> Report:
    """Test that what would ship computes the denotation, on this device.

    What isn't given is drawn from `seed`. The batch is that of `inputs`, or else 4.
    """
    from ..verify.harness import Case
    from ..verify.harness import verify as verify_case
    from .compiled import given_examples

    check_running("xla", target, dtype)
    choose(mode=(mode, Mode))
    given = {} if inputs is None else given_examples(net.graph(mode), inputs, dtype)
    count = len(next(iter(given.values()))) if given else 4 if batch is None else batch
    if batch not in (None, count):
        raise NetcError(f"the input has {count} examples, but the batch is to be {batch}")
    case = Case(
        program=net.program(mode != "infer"),
        training=net.thawed().program(training=True),
        mode=mode,
        optimizer=as_optimizer(optimizer),
        batch=count,
        dtype=dtype,
        target=target,
        seed=seed,
        weights=None if weights is None else net.load_weights(weights, dtype),
        given=given,
    )
    return verify_case(case)
