"""The language: from the text of a .net file to a typed graph."""

from .consts import parse_const
from .diagnostics import Diagnostic
from .formatter import format_source
from .modules import bundled_nets
from .source import Source, load, loads

__all__ = ["Diagnostic", "Source", "bundled_nets", "format_source", "load", "loads", "parse_const"]
