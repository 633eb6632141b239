"""A report as tables and sentences, which the terminal, the page and a failed test all show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from statistics import median

from ..graph.checksums import culprit
from .report import Layer, Report, Row, Run, Where
from .words import aligned, some

_LISTED = 12
"""The most wrong layers that are listed."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    """`<` or `>` for each column."""


def facts(report: Report) -> list[tuple[str, str]]:
    probe = f"batch {report.batch}, seed {report.seed}"
    return [
        ("net", f"{report.net}: {report.mode}, {report.dtype}, {probe}"),
        *[("module", f"{report.runs[0].target}, bound by {report.bound_by}")]
        * bool(report.bound_by),
        ("device", report.device),
        ("versions", ", ".join(" ".join(pair) for pair in report.versions.items())),
    ]


def verdict(report: Report) -> str:
    if report.verdict == "faithful":
        return f"faithful: every result is within {report.k:g}× its rounding envelope"
    if report.verdict == "inconclusive":
        return "inconclusive: nothing was found wrong, but see the doubts"
    if any(run.tf32 and run.tf32.forbidden for run in report.runs if run.wrong):
        return "unfaithful: the device uses TF32 where HIGHEST was asked for"
    return f"unfaithful: rounding can't explain {some(report.wrong, 5)}"


def as_text(report: Report) -> str:
    lines = [f"{key:10}{value}" for key, value in facts(report)]
    blocks = [aligned([x.header, *x.rows]) for x in tables(report)]
    return "\n\n".join(["\n".join(lines), *blocks, "\n".join([*remarks(report), verdict(report)])])


# Tables


def tables(report: Report) -> Iterator[Table]:
    if report.wrong and report.bound_by == "position":
        header = "", "the module's", "", "was taken for"
        yield Table("Binding", header, [astuple(x) for x in report.binding], "<<<<")
    if any(run.rows for run in report.runs) and len({row.result for row in report.rows}) > 1:
        yield _results(report)
    if any(run.checksums for run in report.runs):
        yield _checksums(report)
    runs = [(x.target, x.path, (x.sha256 or "")[:12], x.rows) for x in report.runs]
    runs += [("denotation", "derivative", "", report.derivatives)] * bool(report.derivatives)
    header = "target", "path", "sha256", "closest to failing", "error", "tolerance", "ratio", ""
    yield Table("Runs", header, [(*run, *_worst_cells(rows)) for *run, rows in runs], "<<<<>>><")


def _results(report: Report) -> Table:
    """A row for each result, at its worst over the runs and the examples."""
    by_result: dict[tuple[str, str], list[Row]] = {}
    for run in report.runs:
        for row in run.rows:
            by_result.setdefault((row.role, row.result), []).append(row)
    derivatives = {row.result: row.status for row in report.derivatives}
    rows = [
        (
            "step" if role == "param" else role,
            name,
            f"{_worst(rows).size:.1e}",
            *measures(_worst(rows)),
            derivatives.get(name, ""),
        )
        for (role, name), rows in by_result.items()
    ]
    derivative = "derivative" if derivatives else ""
    header = "result", "", "size", "error", "tolerance", "ratio", "device", derivative
    return Table("Results", header, rows, "<<>>>><<")


def _checksums(report: Report) -> Table:
    """A row for each layer: its checksum that is nearest to tripping, in any run."""
    each = [x for run in report.runs for x in run.checksums]
    ranked = sorted(each, key=lambda x: (not x.ok, x.threshold and x.residual / x.threshold))
    worst = {x.layer: x for x in [*each, *ranked]}
    rows = [
        (
            x.layer,
            *("" if scalar is None else f"{scalar:.6g}" for scalar in x.scalars),
            *(x.kernel, f"{x.residual:.1e}", f"{x.threshold:.1e}", "ok" if x.ok else "wrong"),
        )
        for x in worst.values()
    ]
    header = "checksums", "⟨dy, y⟩", "⟨dW, W⟩", "⟨dx, x⟩", "closest", "residual", "threshold", ""
    return Table("Checksums", header, rows, "<>>><>><")


def _worst(rows: Iterable[Row]) -> Row:
    return max(rows, key=lambda row: row.severity)


def _worst_cells(rows: Sequence[Row]) -> tuple[str, ...]:
    if not rows:
        return "", "", "", "", "didn't run"
    row = _worst(rows)
    name = row.result if row.example is None else f"{row.result}, example {row.example}"
    return name, *measures(row)


def measures(x: Row | Layer) -> tuple[str, str, str, str]:
    return f"{x.error:.1e}", f"{x.tolerance:.1e}", f"{x.ratio:.2g}", x.status


# Sentences


def remarks(report: Report) -> Iterator[str]:
    for run in report.runs:
        yield from _on_run(run)
    models = [run for run in report.runs if run.wrong and run.sha256 is None]
    if models and not any(run.wrong for run in report.runs if run.sha256):
        yield "where: every @main is right, and only the path of a call from Python is wrong"
    types = [(x.place.split()[0], x.type) for x in report.binding]
    if report.wrong and report.bound_by == "position" and len(set(types)) < len(types):
        yield (
            "note: the module was bound by position, as the first table shows. Values of one "
            "shape, such as a norm's scale, shift, mean and variance, may be in another order: "
            "--draft-binding FILE writes a binding to edit"
        )
    yield from (f"note: {note}" for note in report.notes)
    yield from (f"doubt: {doubt}" for doubt in report.doubts)
    if report.ok:
        yield from _on_sight(report)


def _on_run(run: Run) -> Iterator[str]:
    name = f"{run.target} {run.path}"
    if run.flipped:
        yield f"note: {name} took {run.flipped} open decision(s) the other way"
    if run.tf32 and run.tf32.forbidden:
        yield (
            f"cause: the device computes {run.tf32.forbidden} of the {run.tf32.products} convs and "
            f"dots of {name} in TF32, though they ask for precision HIGHEST"
        )
    elif run.tf32 and run.precision == "tf32":
        yield (
            f"note: {run.tf32.allowed} of the {run.tf32.products} convs and dots of {name} allow "
            "TF32, and the device has it: the tolerances are those of TF32, not of float32"
        )
    if tripped := culprit(run.checksums):
        yield f"checksum: in {name}, the first to trip is {tripped.kernel} of {tripped.layer}"
    if run.where and run.where.obstacle:
        yield f"where: {name} can't be looked into: {run.where.obstacle}"
    elif run.where and any(row.status == "wrong" for row in run.rows):
        yield from _on_layers(name, run.where)


def _on_layers(name: str, where: Where) -> Iterator[str]:
    if where.wrong:
        first, *others = where.wrong
        yield f"where: in {name}, the first wrong layer is {_described(first)}"
        yield from [f"  {first.source}: {first.code}"] * bool(first.source)
        yield from (f"  also wrong, on its own input: {_described(x)}" for x in others[:_LISTED])
        yield from [f"  and {len(others) - _LISTED} more"] * (len(others) > _LISTED)
    elif where.fused:
        yield f"where: only the fused program is wrong. Run a few ops at a time, {name} is right"
    else:
        yield f"where: no layer of {name} is wrong on its own input, but their errors add up"
    if span := where.together:
        yield f"  it takes {some(span.span, _LISTED)} in one module to show it"
        yield from [f"  {span.source}: {span.code}"] * bool(span.source)


def _described(layer: Layer) -> str:
    error = "not finite" if layer.error == float("inf") else f"{layer.ratio:.2g} tolerances off"
    others = [x for x in layer.span if x != layer.name]
    if not others:
        return f"{layer.name} ({error})"
    start = some(layer.after) if layer.after else "the input"
    return (
        f"{layer.name} or {some(others)} ({error}; the last match is {start}, "
        f"and the first miss {layer.span[-1]})"
    )


def _on_sight(report: Report) -> Iterator[str]:
    for what, errors in (
        ("in any result", report.sight.results),
        ("at random in any conv or dot", report.sight.layers),
    ):
        if errors:
            name, hardest = max(errors.items(), key=lambda pair: pair[1])
            detail = f" (in {some([name])}; the median is {median(errors.values()):.0e})"
            yield f"would have caught: a relative error of {hardest:.0e} {what}" + detail * (
                len(errors) > 1
            )
