"""Checking the options that a caller chose."""

from numbers import Integral

from ..graph.errors import NetcError
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Engine, Target, choose


def as_optimizer(choice: Optimizer | Method) -> Optimizer:
    return choice if isinstance(choice, Optimizer) else Optimizer(choice)


def check_running(engine: Engine, target: Target | None, dtype: DType) -> DType:
    """Check the options, and give the type that reals will have."""
    choose(engine=(engine, Engine), target=(target or "portable", Target), dtype=(dtype, DType))
    return "f64" if engine == "reference" else dtype


def whole(**options: tuple[object, int]) -> None:
    """Each option comes with the least value that it may have."""
    for name, (value, least) in options.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise NetcError(f"{name} must be a whole number of at least {least}, not {value!r}")
