"""`netc verify`"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..api import verifying
from ..graph.errors import NetcError
from ..graph.optimizers import Optimizer
from ..graph.options import DType, Target
from . import options as o
from . import terminal

_MODULE, _REPORT = "Another producer's module", "Report"


def _file(help: str, panel: str, metavar: str = "FILE") -> object:
    return Option(metavar=metavar, help=help, rich_help_panel=panel)


def verify(
    net: o.Source,
    batch: Annotated[
        int | None, Option(help="By default, that of --module or --input, or else 4.")
    ] = None,
    mode: o.Mode = "infer",
    target: Annotated[
        Target | None, Option(help="By default, both portable and the device's.")
    ] = None,
    dtype: Annotated[
        DType | None, Option(help="By default, that of --module, or else f32.")
    ] = None,
    engine: Annotated[verifying.Engine, Option(help="What runs the code.")] = "xla",
    device: o.Device = None,
    weights: o.Weights = None,
    input: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .npy, a .npz by name, or a photo (repeatable)."),
    ] = None,
    seed: o.Seed = 0,
    checksums: Annotated[
        bool, Option("--checksums", help="Check the code's checksums too.")
    ] = False,
    module: Annotated[
        Path | None, _file("StableHLO to judge in place of netc's: text or bytecode.", _MODULE)
    ] = None,
    binding: Annotated[Path | None, _file("How its signature meets the net's.", _MODULE)] = None,
    draft_binding: Annotated[
        Path | None, _file("Write a binding to edit, and stop.", _MODULE)
    ] = None,
    optimizer: o.Method = "sgd",
    lr: o.Rate = None,
    momentum: o.Momentum = Optimizer.momentum,
    nesterov: o.Nesterov = False,
    weight_decay: o.Decay = 0.0,
    clip: o.Clip = None,
    freeze: o.Freeze = None,
    consts: o.Consts = None,
    locate: Annotated[
        bool | None,
        Option(
            help="Judge each layer. By default, on failure or for --html.", rich_help_panel=_REPORT
        ),
    ] = None,
    reproducer: Annotated[
        Path | None,
        _file("Where a failure's goes. By default, a temporary folder.", _REPORT, "DIR"),
    ] = None,
    html: Annotated[Path | None, _file("Write the report as one page.", _REPORT)] = None,
    json: o.Json = False,
) -> None:
    """Test that the compiled net, or anyone's module, computes the net's denotation."""
    from ..runtime.files import write_atomically
    from ..runtime.photos import is_photo
    from ..verify.reproducer import check_vacant
    from .report import show_report

    rule = o.optimizer_for(mode, Optimizer(optimizer, lr, weight_decay, clip, momentum, nesterov))
    source = o.loaded(net, consts, freeze, weights)
    if draft_binding:
        if not module:
            raise NetcError("--draft-binding needs the --module that it is for")
        if draft_binding.is_file():
            raise NetcError(f"{draft_binding} exists, and may hold your edits: name another file")
        text = verifying.draft_binding(source, module, mode=mode, optimizer=rule)
        write_atomically(draft_binding, text.encode())
        if json:
            terminal.json({"binding": str(draft_binding)})
        else:
            terminal.line(f"wrote {draft_binding}: check each line, then give it as --binding")
        return

    read = *source.source.texts, *filter(None, (module, binding)), *(input or ())
    o.protect(html, *read, weights=weights)
    if html and not html.parent.is_dir():
        raise NetcError(f"can't write {html}: there is no folder {html.parent}")
    if reproducer:
        check_vacant(reproducer)
    if input and not weights and all(map(is_photo, input)):
        raise NetcError("a photo needs the --weights that say how it is prepared")
    loaded = source.open_weights(weights, dtype or "f64") if weights else None
    report = source.verify(
        batch,
        mode=mode,
        target=target,
        dtype=dtype,
        optimizer=rule,
        weights=loaded,
        inputs=o.examples(source, input, loaded and loaded.preprocessing) if input else None,
        seed=seed,
        engine=engine,
        device=device,
        checksums=checksums,
        module=module,
        binding=binding,
        locate=True if html and locate is None else locate,
    )
    written: dict[str, str] = {}
    try:
        if report.reproducer:
            folder = reproducer or tempfile.mkdtemp(prefix="netc-reproducer-")
            report.reproducer.write(folder)
            written["reproducer"] = str(folder)
        if html:
            write_atomically(html, report.to_html().encode())
            written["html"] = str(html)
    finally:  # a file that can't be written doesn't cost the verdict
        if json:
            terminal.json(report.to_dict() | written)
        else:
            show_report(report, written)
    raise typer.Exit(terminal.EXIT[report.verdict])
