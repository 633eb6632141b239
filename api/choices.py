"""Checking the options that a caller chose."""

from typing import get_args

from ..graph.errors import NetcError
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Engine, Target


def as_optimizer(choice: Optimizer | Method) -> Optimizer:
    return choice if isinstance(choice, Optimizer) else Optimizer(choice)


def check_running(engine: Engine, target: Target | None, dtype: DType) -> DType:
    """Check the options, and give the type that reals will have."""
    choose(engine=(engine, Engine), target=(target or "portable", Target), dtype=(dtype, DType))
    return "f64" if engine == "reference" else dtype


def choose(**options: tuple[object, object]) -> None:
    for name, (value, choices) in options.items():
        if value not in get_args(choices):
            raise NetcError(f"{name} can't be {value!r}: choose {', '.join(get_args(choices))}")
