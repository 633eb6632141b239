"""Names in a source are ASCII words, but a file's name and a string can be anything."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import netc
from netc.draw import Diagram, to_svg
from netc.draw.diagram import Box, Frame, Wire
from netc.runtime.engine import Executable

ODD = "[red]<b>&amp;\"')}%x\\0A\x1b[2Jé:smile:"
SOURCE = """
const note = "[red]</svg>\\";
net main(arg0: [2], loc: [2]) -> (return: [2]) {
    param func: [2] = 2;
    (arg0 * func - loc) as module
}
"""


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_a_module_runs_whatever_its_file_and_its_values_are_called(tmp_path, target):
    (path := tmp_path / f"{ODD}\n.net").write_text(SOURCE)
    text = netc.load(path).lower(target=target).text
    assert "\x1b" not in text
    x, y, w = np.float32([[1, 2]]), np.float32([[3, 5]]), np.float32([2, 3])
    assert Executable(text)(x, y, w)[0].tolist() == [[-1, 1]]


@pytest.mark.parametrize("line", ["check", "fmt", "draw", "compile --emit ast"])
def test_a_terminal_gets_a_wrong_files_name_as_it_is_written(command, monkeypatch, line):
    monkeypatch.setenv("FORCE_COLOR", "1")
    Path(f"{ODD}.net").write_text(f"net n(x: [2]) {{ ? }} # {ODD}")
    said = command(f"{line} {ODD}.net").err
    assert "\x1b" not in said
    assert said.count(ODD.partition("\x1b")[0]) == said.count("[2Jé:smile:") == 2


@pytest.mark.parametrize("stage", ["ast", "graph"])
def test_a_stage_is_printed_without_a_sources_escapes(command, stage):
    Path(f"{ODD}.net").write_text(SOURCE.replace("[red]", "\x1b[2J"))
    done = command(f"compile {ODD}.net --emit {stage}")
    assert (done.status, "func" in done.out, "\x1b" in done.out) == (0, True, False)


def test_an_svg_holds_markup_as_text():
    name = '</text><script a="b">&é'
    boxes = (Box("port", name), Box("layer", name, name, 1, (Frame(0, name),)), Box("port", name))
    svg = ElementTree.fromstring(to_svg(Diagram(name, 1, boxes, (Wire(0, (1,), (name,)),))))
    assert svg.findall(".//{*}script") == []
    assert [x.text for x in svg.findall(".//{*}text")].count(name) == 6
