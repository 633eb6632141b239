"""`netc draw`: which boxes and wires a net has, and that they fit together on the page."""

import json
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import FIXTURES

import netc
from netc.api import drawing
from netc.draw import diagram_of
from netc.dsl import bundled_nets

RESIDUAL = """
block residual(x: [d]) { x + (x |> dense(2 * d) as up |> relu |> dense(d) as down) }
net n(x: [4]) { x |> dense(8) as stem |> for i in 0..5 { it |> residual } as blocks }
"""


def diagram(text, **options):
    source = netc.loads(text).source
    return diagram_of(source.elaborate(), source.outline(), **options)


def wires(drawn):
    titles = [box.title for box in drawn.boxes]
    return [(titles[x.source], *x.shapes, titles[i]) for x in drawn.wires for i in x.targets]


def test_at_depth_one_a_loop_is_a_box():
    drawn = diagram(RESIDUAL, depth=1)
    assert [(box.title, box.caption, box.parameters) for box in drawn.boxes] == [
        ("x", "", 0),
        ("stem", "dense", 40),
        ("blocks", "5 × residual", 5 * (144 + 136)),
        ("output", "", 0),
    ]


def test_one_turn_is_opened_with_its_skip_and_those_like_it_are_folded():
    assert wires(diagram(RESIDUAL)) == [
        ("x", "[4]", "stem"),
        ("stem", "[8]", "blocks.0.up"),
        ("stem", "[8]", "+"),
        ("blocks.0.up", "[16]", "relu"),
        ("relu", "[16]", "blocks.0.down"),
        ("blocks.0.down", "[8]", "+"),
        ("+", "[8]", "blocks.1 … blocks.4"),
        ("blocks.1 … blocks.4", "[8]", "output"),
    ]


def test_a_path_is_opened_on_request():
    titles = [box.title for box in diagram(RESIDUAL, opened=["blocks.3"]).boxes]
    assert titles[2:-1] == [
        "blocks.0 … blocks.2", "blocks.3.up", "relu", "blocks.3.down", "+", "blocks.4",
    ]  # fmt: skip


def test_turns_of_several_layers_are_named_by_them():
    text = "net n(x: [4]) { x |> for i in 0..3 { it |> dense(4) |> relu } }"
    assert diagram(text, depth=1).boxes[1].caption == "3 × (dense, relu)"


def test_two_calls_of_an_instance_are_two_boxes():
    drawn = diagram((FIXTURES / "tower.net").read_text(), depth=1)
    assert [box.title for box in drawn.boxes] == ["left", "right", "tower", "tower", "a", "b"]
    assert [(x.source, x.targets) for x in drawn.wires] == [(i, (i + 2,)) for i in range(4)]


@pytest.mark.parametrize("name", bundled_nets())
def test_a_bundled_nets_boxes_are_apart_and_every_wire_has_its_shape(name):
    svg = ElementTree.fromstring(netc.load(name).draw())
    groups = {kind: svg.findall(f"{{*}}g[@class='{kind}']") for kind in ("layer", "wire")}
    assert 3 <= len(groups["layer"]) <= 32
    for wire in groups["wire"]:
        assert "[" in wire.find(".//{*}text").text
    boxes = [
        [int(group.find("{*}rect").get(x)) for x in ("x", "y", "width", "height")]
        for group in svg.findall("{*}g")
        if group.get("class") in ("port", "layer", "operation")
    ]
    for (_, top, _, height), (_, below, _, _) in pairwise(boxes):
        assert top + height < below
    for left, top, width, height in boxes:
        assert 0 < left < left + width < int(svg.get("width"))
        assert 0 < top < top + height < int(svg.get("height"))


def test_the_command(command):
    svg = netc.load("cifar8").draw()
    assert command("draw cifar8").out == json.loads(command("draw cifar8 --json").out)["svg"] == svg
    assert command("draw cifar8 -o a.svg --depth 1").status == 0
    assert Path("a.svg").read_text() == netc.load("cifar8").draw(depth=1) != svg


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--open blocs", "no layer `blocs` to open; did you mean `blocks`?"),
        ("--depth 0", "at least 1"),
        ("-o n.net", "would destroy"),
        ("-o absent/n.svg", "can't write absent/n.svg"),
    ],
)
def test_what_the_command_refuses(command, options, message):
    Path("n.net").write_text(RESIDUAL)
    done = command(f"draw n.net {options}")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err
    assert Path("n.net").read_text() == RESIDUAL


def test_too_many_boxes_are_refused():
    with pytest.raises(netc.NetcError, match=f"can have {drawing.BOXES:,} boxes"):
        netc.loads(f"net n(x: [4]) {{ [x] * {drawing.BOXES} }}").draw()
