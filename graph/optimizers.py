"""The optimizers, as graph code. They follow PyTorch's conventions."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, log
from typing import Literal, get_args

from . import build as b
from .errors import NetcError
from .graph import declaration
from .node import Node, Operand
from .origin import Origin, at
from .primitives import Argument
from .types import Shape, Type
from .weights import Fill, Range

Method = Literal["sgd", "momentum", "adamw"]
CLIP_EPSILON = 1e-6


@dataclass(frozen=True)
class Optimizer:
    method: Method = "sgd"
    lr: float | None = None
    """The rate, as a constant. Without one, it is an argument of the step."""
    weight_decay: float = 0.0
    """Added to the gradient by sgd and momentum; applied to the weight itself by adamw."""
    clip: float | None = None
    """The global norm to which larger gradients are scaled down."""
    momentum: float = 0.9
    nesterov: bool = False
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        methods = ", ".join(get_args(Method))
        for holds, message in (
            (self.method in get_args(Method), f"no optimizer is called {self.method}: {methods}"),
            (self.lr is None or 0 < self.lr < inf, f"lr must be positive, not {self.lr}"),
            (self.clip is None or 0 < self.clip < inf, f"clip must be positive, not {self.clip}"),
            (0 <= self.weight_decay < inf, f"weight decay can't be {self.weight_decay}"),
            (0 <= self.momentum < 1, f"momentum must lie in [0, 1), not {self.momentum}"),
            (all(0 < x < 1 for x in self.betas), f"betas must lie in (0, 1), not {self.betas}"),
            (0 < self.epsilon < inf, f"epsilon must be positive, not {self.epsilon}"),
            (not self.nesterov or self.method == "momentum", "nesterov needs optimizer momentum"),
        ):
            if not holds:
                raise NetcError(message)


def update(
    optimizer: Optimizer, gradients: Mapping[Node, Node], rate: Operand
) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """The next value of each param, and of each argument that the optimizer keeps its state in."""
    params: dict[Node, Node] = {}
    state: dict[Node, Node] = {}
    decay = optimizer.weight_decay
    with at(Origin("optimizer")):
        if optimizer.clip is not None:
            gradients = _clipped(gradients, optimizer.clip)
        steps = _slot("optimizer.steps", (), Range(low=0))
        count = steps + 1
        # 1 − βᵗ, without the cancellation
        debias = [-b.unary("expm1", count * log(beta)) for beta in optimizer.betas]

    for param, gradient in gradients.items():
        name = declaration(param).name
        with at(Origin(f"optimizer.{name}", param.origin.span)):
            if optimizer.method == "adamw":
                beta1, beta2 = optimizer.betas
                mean = _slot(f"optimizer.{name}.mean", param.shape, Range())
                square = _slot(f"optimizer.{name}.square", param.shape, Range(low=0))
                state[mean] = beta1 * mean + (1 - beta1) * gradient
                state[square] = beta2 * square + (1 - beta2) * (gradient * gradient)
                size = b.unary("sqrt", state[square] / debias[1]) + optimizer.epsilon
                direction = _decayed(state[mean] / debias[0] / size, param, decay)
            elif optimizer.method == "momentum":
                gradient = _decayed(gradient, param, decay)
                velocity = _slot(f"optimizer.{name}.velocity", param.shape, Range())
                direction = state[velocity] = optimizer.momentum * velocity + gradient
                if optimizer.nesterov:
                    direction = gradient + optimizer.momentum * direction
            else:
                direction = _decayed(gradient, param, decay)
            params[param] = param - rate * direction

    if optimizer.method == "adamw":
        state[steps] = count
    return params, state


def global_norm(gradients: Mapping[Node, Node]) -> Node:
    return b.unary("sqrt", b.total(b.sum_all(g * g) for g in gradients.values()))


def _clipped(gradients: Mapping[Node, Node], limit: float) -> dict[Node, Node]:
    factor = b.binary("minimum", 1, limit / (global_norm(gradients) + CLIP_EPSILON))
    return {param: gradient * factor for param, gradient in gradients.items()}


def _decayed(direction: Node, param: Node, decay: float) -> Node:
    return direction + decay * param if decay else direction


def _slot(name: str, shape: Shape, within: Range) -> Node:
    return Argument(name, "optimizer", Type(shape), Fill(0), within)()
