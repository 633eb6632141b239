"""A report as one HTML page, which needs no script and no other file."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby
from math import ceil, floor, inf, log10
from pathlib import Path

from . import summary
from .report import Layer, Report, Row, Run

_WIDTH, _HEIGHT = 960, 250
_LEFT, _TOP, _BELOW = 56, 10, 120
"""The margins around a plot."""
_MOST_NAMES = 56
_DECADES = 12
"""The most that a plot spans below its largest tolerance, and above it."""

Point = tuple[str, Row | Layer]


def page(report: Report) -> str:
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    facts = (_tag("dt", key) + _tag("dd", value) for key, value in summary.facts(report))
    remarks = (_tag("li", x, "detail" * x.startswith(" ")) for x in summary.remarks(report))
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            _tag("title", f"{report.net}: {report.verdict}"),
            f"<style>{style}</style>",
            _tag("h1", report.net),
            _tag("p", summary.verdict(report), f"verdict {report.verdict}"),
            f"<dl>{''.join(facts)}</dl><ul>{''.join(remarks)}</ul>",
            *(_on_layers(run) for run in report.runs),
            _on_results(report),
            *(_tag("h2", x.title) + _table(x) for x in summary.tables(report)),
            "</html>\n",
        ]
    )


def _tag(name: str, text: str, classes: str = "") -> str:
    attribute = f' class="{classes}"' if classes else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def _on_layers(run: Run) -> str:
    if not (run.where and run.where.layers):
        return ""
    layers = run.where.layers
    rows = [(x.name, x.source, f"{x.size:.1e}", *summary.measures(x)) for x in layers]
    header = "layer", "source", "size", "error", "tolerance", "ratio", ""
    return "".join(
        [
            _tag("h2", f"{run.target} {run.path}, layer by layer"),
            _tag("p", "Each layer is judged on the device's own input to it.", "aside"),
            _plot([(x.name, x) for x in layers]),
            f"<details>{_tag('summary', f'The {len(layers)} layers as a table')}",
            _table(summary.Table("", header, rows, "<<>>>><")),
            "</details>",
        ]
    )


def _on_results(report: Report) -> str:
    """Each result at its worst; or, if there is just one, each of its examples."""
    rows = [row for run in report.runs for row in run.rows]
    several = len({row.result for row in rows}) > 1
    worst: dict[str, Row] = {}
    for row in rows:
        name = row.result if several or row.example is None else f"example {row.example}"
        worst[name] = max(worst.get(name, row), row, key=lambda x: x.severity)
    if len(worst) < 2:
        return ""
    title = f"The untouched code, {'result by result' if several else 'example by example'}"
    return _tag("h2", title) + _plot(list(worst.items()))


def _table(table: summary.Table) -> str:
    def row(cells: Sequence[str], name: str) -> str:
        each = zip(cells, table.align, strict=True)
        tags = (_tag(name, x, "number" * (side == ">")) for x, side in each)
        return ('<tr class="wrong">' if "wrong" in cells[1:] else "<tr>") + "".join(tags) + "</tr>"

    rows = [row(table.header, "th"), *(row(cells, "td") for cells in table.rows)]
    return f'<div class="wide"><table>{"".join(rows)}</table></div>'


def _plot(points: Sequence[Point]) -> str:
    """Error and tolerance, each relative to the value's size, on a logarithmic axis."""
    pairs = [_relative(x) for _, x in points]
    low, high = _decades(pairs)
    step = (_WIDTH - _LEFT) / len(points)

    def y(value: float) -> float:
        decade = min(max(log10(value), low), high) if value > 0 else low
        return round(_TOP + _HEIGHT * (high - decade) / (high - low), 1)

    def x(place: float) -> float:
        return round(_LEFT + step * place, 1)

    marks: list[str] = []
    for decade in range(low, high + 1, ceil((high - low) / 10)):
        level = y(10.0**decade)
        marks.append(f'<path class="grid" d="M{_LEFT} {level}H{_WIDTH}"/>')
        marks.append(f'<text x="{_LEFT - 6}" y="{level + 4}">1e{decade}</text>')
    steps = "".join(f"V{y(t)}H{x(n + 1)}" for n, (_, t) in enumerate(pairs))
    marks.append(f'<path class="allowed" d="M{_LEFT} {y(0)}{steps}V{y(0)}"/>')
    named = _named([m.status == "wrong" for _, m in points])
    for n, ((name, measured), (error, _)) in enumerate(zip(points, pairs, strict=True)):
        said = "{}: error {}, tolerance {}, ratio {}, {}".format(name, *summary.measures(measured))
        status, middle = measured.status, x(n + 0.5)
        radius = 5 if status == "wrong" else min(4, max(2, step / 2))
        circle = f'<circle class="{status}" cx="{middle}" cy="{y(error)}" r="{radius:.1f}">'
        marks.append(f"{circle}{_tag('title', said)}</circle>")
        if n in named:
            place = f"translate({middle + 3} {y(0) + 10}) rotate(-60)"
            short = name if len(name) <= 26 else f"{name[:14]}…{name[-11:]}"
            marks.append(f'<text class="{status}" transform="{place}">{escape(short)}</text>')
    box = f"-16 0 {_WIDTH + 24} {_TOP + _HEIGHT + _BELOW + 20}"
    return (
        f'<figure class="wide"><svg viewBox="{box}" role="img" '
        f'aria-label="Error against tolerance">{"".join(marks)}</svg><figcaption>'
        "Dots are errors and the shaded area is the tolerance, both relative to the value's "
        "largest cell. An error of zero lies on the axis.</figcaption></figure>"
    )


def _relative(measured: Row | Layer) -> tuple[float, float]:
    """A value that is truly zero has no size, so it is shown as one whose tolerance is 1e-6."""
    size = measured.tolerance * 1e6 if measured.status == "zero" else measured.size
    return (measured.error / size, measured.tolerance / size) if size else (measured.error, 0)


def _decades(pairs: Iterable[tuple[float, float]]) -> tuple[int, int]:
    errors, tolerances = (
        [log10(x) for x in side if 0 < x < inf] for side in zip(*pairs, strict=True)
    )
    middle = max(tolerances, default=-6)
    shown = [x for x in (*errors, *tolerances, middle) if abs(x - middle) <= _DECADES]
    return floor(min(shown) - 0.2), ceil(max(shown) + 0.2)


def _named(wrong: Sequence[bool]) -> set[int]:
    """The places that get a label: as many as fit, and first those where wrong ones start."""
    gap = len(wrong) / _MOST_NAMES
    starts = [next(run) for bad, run in groupby(range(len(wrong)), wrong.__getitem__) if bad]
    chosen: set[int] = set()
    for place in (*starts, *range(len(wrong))):
        if all(abs(place - other) >= gap for other in chosen):
            chosen.add(place)
    return chosen
