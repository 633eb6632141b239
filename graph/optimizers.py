"""The optimizers, as graph code. They follow PyTorch's conventions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, isfinite, log
from typing import Any, Literal, get_args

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
        if self.method not in get_args(Method):
            raise NetcError(f"no optimizer is called {self.method}: {', '.join(get_args(Method))}")
        for name, (needed, holds) in _VALID.items():
            if not holds(value := getattr(self, name)):
                raise NetcError(f"{name.replace('_', ' ')} must be {needed}, not {value!r}")
        object.__setattr__(self, "betas", tuple(self.betas))
        for name, method in _READ_ONLY_BY.items():
            if self.method != method and getattr(self, name) != getattr(Optimizer, name):
                raise NetcError(f"{name} needs optimizer {method}: {self.method} would ignore it")


def is_finite(value: Any) -> bool:
    try:
        return isfinite(value)
    except TypeError:
        return False


def _is_positive(value: Any, below: float = inf) -> bool:
    return is_finite(value) and 0 < value < below


_VALID: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "lr": ("a positive number", lambda x: x is None or _is_positive(x)),
    "clip": ("a positive number", lambda x: x is None or _is_positive(x)),
    "epsilon": ("a positive number", _is_positive),
    "weight_decay": ("0 or a positive number", lambda x: x == 0 or _is_positive(x)),
    "momentum": ("a number in [0, 1)", lambda x: x == 0 or _is_positive(x, below=1)),
    "betas": (
        "two numbers in (0, 1)",
        lambda x: hasattr(x, "__len__") and [_is_positive(beta, 1) for beta in x] == [True, True],
    ),
}
_READ_ONLY_BY: dict[str, Method] = {
    "momentum": "momentum",
    "nesterov": "momentum",
    "betas": "adamw",
    "epsilon": "adamw",
}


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
            params[param] = _within(param - rate * direction, declaration(param).range)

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


def _within(param: Node, valid: Range) -> Node:
    """A step stops at the end of the param's range, beyond which the net has no meaning."""
    param = b.binary("maximum", param, valid.low) if valid.low > -inf else param
    return b.binary("minimum", param, valid.high) if valid.high < inf else param


def _slot(name: str, shape: Shape, within: Range) -> Node:
    return Argument(name, "optimizer", Type(shape), Fill(0), within)()
