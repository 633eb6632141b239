"""A verification report, for the terminal."""

from ..verify import summary
from ..verify.report import Report
from .terminal import line, table

_COLOURS = {"faithful": "bold green", "unfaithful": "bold red", "inconclusive": "bold yellow"}


def show_report(report: Report, written: dict[str, str]) -> None:
    """`written` has the files that were made of it."""
    for key, value in summary.facts(report):
        line(f"{key:10}{value}")
    for each in summary.tables(report):
        line()
        table(each.header, each.rows, each.align)
    line()
    for remark in summary.remarks(report):
        line(remark)
    for what, path in written.items():
        line(f"{what}: {path}")
    line(summary.verdict(report), _COLOURS[report.verdict])
