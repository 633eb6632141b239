"""A verification report, for the terminal."""

from collections.abc import Iterable, Sequence

from ..verify.report import Report, Row
from .terminal import line, table

_COLOURS = {"faithful": "bold green", "unfaithful": "bold red", "inconclusive": "bold yellow"}


def show_report(found: Report) -> None:
    probe = f"batch {found.batch}, seed {found.seed}"
    line(f"net       {found.net}: {found.mode}, {found.dtype}, {probe}")
    line(f"device    {found.device}")
    line(f"versions  {', '.join(' '.join(pair) for pair in found.versions.items())}\n")
    if found.mode != "infer" or len({row.result for row in found.rows}) > 1:
        _each_result(found)
    runs = [(x.target, x.path, (x.sha256 or "")[:12], x.rows) for x in found.runs]
    runs += [("denotation", "derivative", "", found.derivatives)] * bool(found.derivatives)
    table(
        ("target", "path", "sha256", "closest to failing", "error", "tolerance", "ratio", ""),
        [(*run, *_worst_cells(_worst(rows))) for *run, rows in runs],
        "<<<<>>><",
    )
    line()
    for run in found.runs:
        if run.flipped:
            line(f"note: {run.target} {run.path} took {run.flipped} open decision(s) the other way")
    for note in found.notes:
        line(f"note: {note}")
    for doubt in found.doubts:
        line(f"doubt: {doubt}")
    reason = {
        "faithful": f"every result is within {found.k:g}× its rounding envelope",
        "unfaithful": f"rounding can't explain {_first(found.wrong)}",
        "inconclusive": "nothing was found wrong, but see the doubts above",
    }
    line(f"{found.verdict}: {reason[found.verdict]}", _COLOURS[found.verdict])


def _each_result(found: Report) -> None:
    """A row for each result, at its worst over the runs and the examples."""
    by_result: dict[tuple[str, str], list[Row]] = {}
    for run in found.runs:
        for row in run.rows:
            by_result.setdefault((row.role, row.result), []).append(row)
    derivatives = {row.result: row.status for row in found.derivatives}
    rows = [
        (
            "step" if role == "param" else role,
            name,
            f"{(row := _worst(rows)).size:.1e}",
            *_worst_cells(row)[1:],
            derivatives.get(name, ""),
        )
        for (role, name), rows in by_result.items()
    ]
    derivative = "derivative" if derivatives else ""
    table(
        ("result", "", "size", "error", "tolerance", "ratio", "device", derivative),
        rows,
        "<<>>>><<",
    )
    line()


def _worst(rows: Iterable[Row]) -> Row:
    return max(rows, key=lambda row: (row.status == "wrong", row.status == "undecided", row.ratio))


def _worst_cells(row: Row) -> tuple[str, ...]:
    where = row.result if row.example is None else f"{row.result}, example {row.example}"
    return where, f"{row.error:.1e}", f"{row.tolerance:.1e}", f"{row.ratio:.2g}", row.status


def _first(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
