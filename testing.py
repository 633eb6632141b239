"""For the test suites of those who ship a net, or who build what it runs on."""

import os
import tempfile
from typing import Any

from .api.net import Net, load
from .verify.report import Report


def assert_faithful(net: Net | str | os.PathLike[str], /, **options: Any) -> Report:
    """Fail, with the whole report, unless `net.verify(**options)` finds the code faithful.

    `net` may be a .net file or a bundled net's name. An inconclusive verdict fails too.
    """
    __tracebackhide__ = True  # pyright: ignore[reportUnusedVariable]  # pytest reads it
    report = (net if isinstance(net, Net) else load(net)).verify(**options)
    if report.ok:
        return report
    written = ""
    if report.reproducer:
        report.reproducer.write(folder := tempfile.mkdtemp(prefix="netc-reproducer-"))
        written = f"\nreproducer: {folder}"
    raise AssertionError(f"{report.net} is {report.verdict}\n\n{report}{written}")
