"""`netc compile`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..graph.optimizers import Optimizer
from ..graph.options import Target
from . import options as o
from . import terminal
from .terminal import line

if TYPE_CHECKING:
    from ..lower import Module


def compile_(
    net: o.Source,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, standard output.")
    ] = None,
    batch: Annotated[int, Option(help="The number of examples.")] = 1,
    mode: o.Mode = "infer",
    target: Annotated[Target, Option(help="Plain ops, or ops tuned for a device.")] = "portable",
    dtype: o.DType = "f32",
    optimizer: o.Method = "sgd",
    lr: o.Rate = None,
    momentum: o.Momentum = Optimizer.momentum,
    nesterov: o.Nesterov = False,
    weight_decay: o.Decay = 0.0,
    clip: o.Clip = None,
    freeze: o.Freeze = None,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Write a net as a StableHLO module."""
    from ..runtime.files import write_atomically

    rule = o.optimizer_for(mode, Optimizer(optimizer, lr, weight_decay, clip, momentum, nesterov))
    source = o.loaded(net, consts, freeze)
    module = source.lower(batch, mode=mode, target=target, dtype=dtype, optimizer=rule)
    if output:
        write_atomically(output, module.text.encode())
    _show(module, output, json)


def _show(compiled: "Module", file: Path | None, as_json: bool) -> None:
    graph = compiled.graph
    if as_json:
        arguments = [(x.name, x.role, x.type) for x in graph.signature]
        results = [(x.name, x.role, x.node.type) for x in graph.results]
        signature = {
            key: [
                {
                    "name": name,
                    "role": role,
                    "kind": str(t.kind),
                    "shape": t.batched(compiled.batch),
                }
                for name, role, t in slots
            ]
            for key, slots in (("arguments", arguments), ("results", results))
        }
        content = {"file": str(file)} if file else {"text": compiled.text}
        terminal.json({"target": compiled.target, "dtype": compiled.dtype, **signature, **content})
    elif file:
        line(
            f"wrote {file}: {compiled.target}, {compiled.dtype}, batch {compiled.batch}, "
            f"{len(graph.arguments)} arguments, {len(graph.results)} result(s)"
        )
    else:
        sys.stdout.write(compiled.text)
