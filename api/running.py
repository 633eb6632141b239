"""`Net.compile`, `Net.compile_grad` and `Net.compile_step`"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..graph.modes import inference
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Engine, Target
from .choices import check_running
from .taps import tapped

if TYPE_CHECKING:
    from .compiled import CompiledGradient, CompiledNet, CompiledStep
    from .net import Net
    from .weights import Weights


def compile(
    net: Net,
    weights: Weights,
    *,
    engine: Engine = "xla",
    device: str | None = None,
    target: Target | None = None,
    dtype: DType = "f32",
    taps: str | Sequence[str] = (),
) -> CompiledNet:
    """Inference with these weights, tuned for the device unless told a target.

    `taps` are the paths of layers whose values follow the net's outputs.
    """
    from .compiled import CompiledNet, Runner

    dtype = check_running(engine, target, dtype)
    bound = net.load_weights(weights, dtype)
    graph = inference(tapped(net.program(), [taps] if isinstance(taps, str) else taps))
    return CompiledNet(Runner(graph, bound, engine, target, dtype, device))


def compile_grad(
    net: Net,
    *,
    engine: Engine = "xla",
    device: str | None = None,
    target: Target | None = None,
    dtype: DType = "f32",
) -> CompiledGradient:
    from .compiled import CompiledGradient, Runner

    dtype = check_running(engine, target, dtype)
    return CompiledGradient(Runner(net.graph("grad"), {}, engine, target, dtype, device))


def compile_step(
    net: Net,
    optimizer: Optimizer | Method = "sgd",
    *,
    engine: Engine = "xla",
    device: str | None = None,
    target: Target | None = None,
    dtype: DType = "f32",
) -> CompiledStep:
    from .compiled import CompiledStep, Runner

    dtype = check_running(engine, target, dtype)
    return CompiledStep(Runner(net.graph("train", optimizer), {}, engine, target, dtype, device))
