"""`netc fuzz`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ..api.verifying import Engine
from ..graph.modes import Mode
from ..graph.options import Target
from . import options as o
from . import terminal
from .terminal import line

if TYPE_CHECKING:
    from ..fuzz.campaign import Failure, Findings

_NETS_FOR_A_LINE = 25


def fuzz(
    seed: Annotated[int, Option(help="That of the first net. The next has one more.")] = 0,
    count: Annotated[int | None, Option(help="How many nets. By default, 50.")] = None,
    minutes: Annotated[float | None, Option(help="Start no net after this long.")] = None,
    jobs: Annotated[int, Option("--jobs", "-j", help="How many nets to try at once.")] = 1,
    mode: Annotated[Mode | None, Option(help="By default, each in turn.")] = None,
    target: Annotated[Target | None, Option(help="By default, all of them.")] = None,
    engine: Annotated[Engine, Option(help="What runs the modules.")] = "xla",
    device: Annotated[str | None, Option(help="A platform, or a PJRT plugin.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="For failing nets.")] = Path("fuzz-failures"),
    json: o.Json = False,
) -> None:
    """Verify random nets, and shrink each failure to a small .net file."""
    from ..fuzz import campaign

    def progress(found: "Findings", failure: "Failure | None") -> None:
        if failure:
            line(f"seed {failure.seed}, {failure.verdict}: {failure.detail}", "red", stderr=json)
            line(f"  {failure.command}", stderr=json)
        if found.nets % _NETS_FOR_A_LINE == 0:
            line(_tally(found), stderr=True)

    found = campaign.fuzz(
        seed,
        count=count,
        minutes=minutes,
        jobs=jobs,
        mode=mode,
        target=target,
        engine=engine,
        device=device,
        out=out,
        progress=progress,
    )
    if json:
        terminal.json(found.to_dict())
    else:
        line("interrupted after " * found.interrupted + _tally(found), "bold")
    raise typer.Exit(terminal.EXIT["unfaithful" if found.failures else "faithful"])


def _tally(found: "Findings") -> str:
    verdicts = "".join(f", {n} {verdict}" for verdict, n in found.checks.most_common())
    return f"{found.nets} net{'s' * (found.nets != 1)}: {found.checks.total()} checks{verdicts}"
