"""`Net.compile`, `Net.compile_grad` and `Net.compile_step`"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Engine, Target
from .choices import check_running

if TYPE_CHECKING:
    from .compiled import CompiledGradient, CompiledNet, CompiledStep
    from .net import Net
    from .weights import Weights


def compile(
    net: Net,
    weights: Weights,
    *,
    engine: Engine = "xla",
    target: Target | None = None,
    dtype: DType = "f32",
) -> CompiledNet:
    """Inference with these weights, tuned for the device unless told a target."""
    from .compiled import CompiledNet, Runner

    dtype = check_running(engine, target, dtype)
    bound = net.load_weights(weights, dtype)
    return CompiledNet(Runner(net.graph(), bound, engine, target, dtype))


def compile_grad(
    net: Net, *, engine: Engine = "xla", target: Target | None = None, dtype: DType = "f32"
) -> CompiledGradient:
    from .compiled import CompiledGradient, Runner

    dtype = check_running(engine, target, dtype)
    return CompiledGradient(Runner(net.graph("grad"), {}, engine, target, dtype))


def compile_step(
    net: Net,
    optimizer: Optimizer | Method = "sgd",
    *,
    engine: Engine = "xla",
    target: Target | None = None,
    dtype: DType = "f32",
) -> CompiledStep:
    from .compiled import CompiledStep, Runner

    dtype = check_running(engine, target, dtype)
    return CompiledStep(Runner(net.graph("train", optimizer), {}, engine, target, dtype))
