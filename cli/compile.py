"""`netc compile`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ..graph.errors import NetcError
from ..graph.optimizers import Optimizer
from ..graph.options import Batch, Target
from ..graph.types import Type
from . import options as o
from . import terminal
from .terminal import line

if TYPE_CHECKING:
    from ..lower import Module

_DEPLOYMENT = "Deployment"


def compile_(
    net: o.Source,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, standard output.")
    ] = None,
    batch: Annotated[str, Option(metavar="N|any", help="The number of examples.")] = "1",
    mode: o.Mode = "infer",
    target: Annotated[Target, Option(help="Plain ops, or ops tuned for a device.")] = "portable",
    dtype: o.DType = "f32",
    emit: Annotated[
        str, Option(metavar="STAGE", help="Stop at ast, graph, a rewrite's name, or tuned.")
    ] = "stablehlo",
    format: Annotated[
        Literal["text", "bytecode"],
        Option(help="Bytecode is a portable artifact.", rich_help_panel=_DEPLOYMENT),
    ] = "text",
    stablehlo_version: Annotated[
        str | None,
        Option(metavar="X.Y.Z", help="Of the bytecode.", rich_help_panel=_DEPLOYMENT),
    ] = None,
    weights: Annotated[
        str | None,
        Option(metavar="FILE", help="Embed these weights.", rich_help_panel=_DEPLOYMENT),
    ] = None,
    normalise: Annotated[
        bool, Option(help="Embed the weights' normalisation too.", rich_help_panel=_DEPLOYMENT)
    ] = True,
    optimizer: o.Method = "sgd",
    lr: o.Rate = None,
    momentum: o.Momentum = Optimizer.momentum,
    nesterov: o.Nesterov = False,
    weight_decay: o.Decay = 0.0,
    clip: o.Clip = None,
    freeze: o.Freeze = None,
    checksums: Annotated[
        bool, Option("--checksums", help="Append them to the results.", rich_help_panel="Training")
    ] = False,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Write a net as a StableHLO module."""
    if format == "bytecode" and not output:
        raise NetcError("bytecode isn't text: name a file with -o")
    if format == "text" and stablehlo_version:
        raise NetcError("only bytecode has a StableHLO version: add --format bytecode")
    rule = o.optimizer_for(mode, Optimizer(optimizer, lr, weight_decay, clip, momentum, nesterov))
    loaded = o.loaded(net, consts, freeze, weights=weights)
    o.protect(output, *loaded.source.texts, weights=weights)
    if emit != "stablehlo":
        if weights or format == "bytecode":
            raise NetcError(f"--weights and --format are for a module, not for --emit {emit}")
        text = loaded.emit(emit, mode=mode, target=target, optimizer=rule, checksums=checksums)
        _deliver(text, output, json, {"stage": emit}, f"stage {emit}")
        return

    from ..lower.bytecode import DEFAULT_VERSION

    module = loaded.lower(
        _batch(batch),
        mode=mode,
        target=target,
        dtype=dtype,
        optimizer=rule,
        checksums=checksums,
        weights=weights,
        normalise=normalise,
    )
    facts, summary = _facts(module), _summary(module)
    if format == "text":
        _deliver(module.text, output, json, facts, summary)
    else:
        version = facts["stablehlo_version"] = stablehlo_version or DEFAULT_VERSION
        _deliver(module.bytecode(version), output, json, facts, f"StableHLO {version}, {summary}")


def _batch(text: str) -> Batch:
    try:
        return "any" if text == "any" else int(text)
    except ValueError:
        raise NetcError(f"--batch takes a number or `any`, not {text}") from None


def _deliver(
    content: str | bytes, file: Path | None, as_json: bool, facts: dict[str, object], summary: str
) -> None:
    from ..runtime.files import write_atomically

    if file:
        write_atomically(file, content.encode() if isinstance(content, str) else content)
    if as_json:
        terminal.json(facts | ({"file": str(file)} if file else {"text": content}))
    elif file:
        line(f"wrote {file}: {summary}")
    else:
        assert isinstance(content, str)
        terminal.write(content)


def _facts(module: "Module") -> dict[str, object]:
    def slot(name: str, role: str, type: Type) -> dict[str, object]:
        shape = [*[module.batch] * type.per_example, *type.shape]
        return {"name": name, "role": role, "kind": str(type.kind), "shape": shape}

    return {
        "target": module.target,
        "dtype": module.dtype,
        "arguments": [slot(x.name, x.role, x.type) for x in module.graph.signature],
        "results": [slot(x.name, x.role, x.node.type) for x in module.graph.results],
    }


def _summary(module: "Module") -> str:
    graph = module.graph
    pixels = [x.name for x in graph.taking("input") if x.name.endswith(".pixels")]
    return (
        f"{module.target}, {module.dtype}, batch {module.batch}, "
        f"{len(graph.arguments)} argument(s), {len(graph.results)} result(s)"
    ) + "".join(f"\n{name} takes values in [0, 1]: the module normalises them" for name in pixels)
