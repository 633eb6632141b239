"""What each command prints."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..api.summary import LayerSummary, Summary
from . import terminal
from .terminal import line, table

if TYPE_CHECKING:
    from ..lower import Module
    from ..semantics import Array
    from ..verify.report import Report, Row

_SCREEN = 40
_COLOURS = {"faithful": "bold green", "unfaithful": "bold red", "inconclusive": "bold yellow"}


def error(cause: Exception) -> None:
    text = str(cause)
    line(text if "error:" in text.partition("\n")[0] else f"error: {text}", stderr=True)


def summary(net: Summary, depth: int | None) -> None:
    def typed(values: Mapping[str, str]) -> str:
        return ", ".join(f"{name}: {type}" for name, type in values.items())

    line(f"net {net.net}({typed(net.inputs)}) -> ({typed(net.outputs)})\n")
    rows = [
        (x.path, x.block, ", ".join(x.outputs), _count(x.parameters), _count(x.multiply_adds))
        for x in _listed(net.layers, depth)
    ]
    rows.append(("total", "", "", f"{net.parameters:,}", f"{net.multiply_adds:,}"))
    table(("layer", "block", "output", "parameters", "multiply-adds"), rows, "<<<>>")
    line()
    for mode, examples in net.modes.items():
        layers = examples.coupled_by
        named = layers if depth else layers[:3]
        more = f" and {len(layers) - len(named)} more (--json lists all)" * (named != layers)
        state = "independent" if examples.independent else f"coupled by {', '.join(named)}{more}"
        line(f"{mode}: examples are {state}")


def _listed(layers: Sequence[LayerSummary], depth: int | None) -> list[LayerSummary]:
    """The innermost layers down to `depth`: by default, as deep as fits on a screen."""

    def down_to(limit: int) -> list[LayerSummary]:
        shown = [x for x in layers if x.path.count(".") < limit]
        parents = {x.path.rsplit(".", n)[0] for x in shown for n in range(1, x.path.count(".") + 1)}
        return [x for x in shown if x.path not in parents]

    if depth:
        return down_to(depth)
    deepest = max((x.path.count(".") + 1 for x in layers), default=1)
    fitting = (x for limit in range(deepest, 1, -1) if len(x := down_to(limit)) <= _SCREEN)
    return next(fitting, None) or down_to(1)


def module(compiled: Module, file: Path | None, as_json: bool) -> None:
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


def outputs(values: Mapping[str, Array], device: str, file: Path | None, as_json: bool) -> None:
    if as_json:
        content = (
            {"file": str(file)} if file else {"outputs": {k: x.tolist() for k, x in values.items()}}
        )
        terminal.json({"device": device, **content})
        return
    line(f"ran on {device}")
    for name, x in values.items():
        heading = f"{name}: {x.dtype}{list(x.shape)}"
        line(f"wrote {heading} to {file}" if file else f"{heading}\n{x}")


def report(found: Report) -> None:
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


def _count(number: int) -> str:
    return f"{number:,}" if number else ""
