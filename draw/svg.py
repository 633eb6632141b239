"""A diagram as SVG: one column of boxes, with lanes beside it for the wires that skip some.

Text is monospaced, so its width is known without the font. It goes through an XML writer, and so
is never read as markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .diagram import Box, Diagram, Frame, Wire

# In pixels
_CHARACTER = 7.25  # at a font size of 12
_HEIGHTS = {"port": 28, "layer": 42, "operation": 24}
_MARGIN, _PADDING, _INSET = 20, 12, 10
_WIRE = 32  # between two boxes
_LANE = 22
_BEND = 8
_HEADING = 20

_LONGEST = 56  # characters of a box's text

_INK, _FAINT, _LINE = "#1f2933", "#52606d", "#7b8794"
_FILLS = {"port": "#1f2933", "layer": "#dbeafe", "operation": "#ffffff"}


@dataclass(frozen=True)
class _Rectangle:
    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height


def to_svg(diagram: Diagram) -> str:
    boxes, lanes = diagram.boxes, _lanes(diagram.wires)
    heading = f"{diagram.title}: {diagram.parameters:,} parameters"
    inset = _MARGIN + _INSET * max(len(box.frames) for box in boxes)
    beside = [frame.title for box in boxes for frame in box.frames]
    beside += [_label(wire, _LONGEST) for wire in diagram.wires if wire not in lanes]
    column = max(*map(_width, boxes), *(2 * _length(_cut(text)) + _PADDING for text in beside))
    side = inset + column + _LANE
    width = max(
        side + _LANE * max(lanes.values(), default=-1) + _PADDING * bool(lanes) + inset,
        _length(heading) + 2 * _MARGIN,
    )
    places, frames = _stack(boxes, inset, column, width)
    height = places[-1].bottom + _MARGIN

    svg = _element(None, "svg", xmlns="http://www.w3.org/2000/svg", width=width, height=height)
    svg.set("viewBox", f"0 0 {width} {height}")
    svg.set("font-family", "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace")
    svg.set("font-size", "12")
    SubElement(svg, "title").text = heading
    _element(svg, "rect", width=width, height=height, fill="#ffffff")
    _text(svg, heading, _MARGIN, _MARGIN + 4, font_weight="bold")
    for frame, place in frames.items():
        group = _element(svg, "g", class_="frame")
        _rectangle(group, place, 8, fill=_LINE, fill_opacity=0.07, stroke="#cbd2d9")
        _text(group, _cut(frame.title), place.left + 8, place.top + 15, fill=_FAINT, font_size=11)
    for wire in sorted(diagram.wires, key=lambda x: -lanes.get(x, -1)):  # labels over crossings
        group = _element(svg, "g", class_="wire")
        if wire in lanes:
            _detour(group, wire, places, side + _LANE * lanes[wire])
        else:
            ending = set(boxes[wire.source].frames) - set(boxes[wire.source + 1].frames)
            _straight(group, wire, places, _INSET * len(ending))
    for box, place in zip(boxes, places, strict=True):
        _box(_element(svg, "g", class_=box.kind), box, place)
    indent(svg)
    return tostring(svg, encoding="us-ascii").decode() + "\n"


# Layout


def _lanes(wires: Sequence[Wire]) -> dict[Wire, int]:
    """The shorter wires take the inner lanes, so that nested ones don't cross."""
    lanes: dict[Wire, int] = {}
    taken: list[int] = []  # for each lane, a bit for each gap between boxes where it is in use
    for wire in sorted(wires, key=lambda wire: wire.targets[-1] - wire.source):
        if wire.targets[-1] > wire.source + 1:
            gaps = (1 << wire.targets[-1]) - (1 << wire.source)
            lane = next((i for i, used in enumerate(taken) if not used & gaps), len(taken))
            taken += [0] * (lane == len(taken))
            taken[lane] |= gaps
            lanes[wire] = lane
    return lanes


def _stack(
    boxes: Sequence[Box], left: int, column: int, width: int
) -> tuple[list[_Rectangle], dict[Frame, _Rectangle]]:
    """Each box under the one before, with room for the frames that end and start between."""
    places: list[_Rectangle] = []
    frames: dict[Frame, _Rectangle] = {}
    y, around = _MARGIN + _HEADING, tuple[Frame, ...]()
    for box in boxes:
        for frame in (frame for frame in reversed(around) if frame not in box.frames):
            y += _INSET
            start = frames[frame]
            frames[frame] = _Rectangle(start.left, start.top, start.width, y - start.top)
        new = [(level, frame) for level, frame in enumerate(box.frames) if frame not in around]
        y += 0 if not places else _WIRE - 8 if new else _WIRE
        for level, frame in new:
            edge = _MARGIN + _INSET * level
            frames[frame] = _Rectangle(edge, y + 4, width - 2 * edge, 0)
            y += _HEADING + 8
        own = column if box.kind == "layer" else _width(box)
        places.append(_Rectangle(left + (column - own) // 2, y, own, _HEIGHTS[box.kind]))
        y, around = places[-1].bottom, box.frames
    return places, frames


def _width(box: Box) -> int:
    below = f"{_cut(box.caption)}  {_parameters(box)}"
    return max(_length(_cut(box.title)), _length(below), 40) + 2 * _PADDING


def _length(text: str) -> int:
    return round(len(text) * _CHARACTER)


def _cut(text: str, room: int = _LONGEST) -> str:
    return text if len(text) <= room else f"{text[: room - 1]}…"


def _label(wire: Wire, room: int) -> str:
    return _cut(", ".join(wire.shapes), room)


def _parameters(box: Box) -> str:
    return f"{box.parameters:,}" if box.parameters else ""


# Elements


def _box(group: Element, box: Box, place: _Rectangle) -> None:
    SubElement(group, "title").text = " ".join(filter(None, (box.title, box.caption)))
    radius = 5 if box.kind == "layer" else place.height // 2
    _rectangle(group, place, radius, fill=_FILLS[box.kind], stroke=_LINE)
    if box.kind != "layer":
        x, y = place.left + place.width // 2, place.top + place.height // 2 + 4
        ink = "#ffffff" if box.kind == "port" else _INK
        _text(group, _cut(box.title), x, y, fill=ink, text_anchor="middle")
        return
    left, right, below = place.left + _PADDING, place.right - _PADDING, place.top + 33
    _text(group, _cut(box.title), left, place.top + 17, font_weight="bold")
    _text(group, _cut(box.caption), left, below, fill=_FAINT)
    _text(group, _parameters(box), right, below, fill=_FAINT, text_anchor="end")


def _straight(group: Element, wire: Wire, places: Sequence[_Rectangle], clear: int) -> None:
    """The label stands `clear` lower, under the frames that end at the source."""
    source, target = places[wire.source], places[wire.source + 1]
    x = source.left + source.width // 2
    _line(group, f"M{x},{source.bottom} V{target.top - 6}")
    _element(group, "path", d=f"M{x},{target.top} l-4,-7 h8 z", fill=_LINE)
    y = source.bottom + clear + 18
    _text(group, _label(wire, _LONGEST), x + 8, y, fill=_FAINT, font_size=11)


def _detour(group: Element, wire: Wire, places: Sequence[_Rectangle], x: int) -> None:
    """Out from low on the source's side, down the lane, and in high on each target's side."""
    source, r = places[wire.source], _BEND
    start = end = source.top + source.height // 2 + 4
    path = f"M{source.right - 1},{start} H{x - r} q{r},0 {r},{r}"
    for target in (places[i] for i in wire.targets):
        end = target.top + target.height // 2 - 4
        path += f" V{end - r} q0,{r} -{r},{r} H{target.right + 6} M{x},{end - r}"
        _element(group, "path", d=f"M{target.right},{end} l7,-4 v8 z", fill=_LINE)
    _line(group, path)
    SubElement(group, "title").text = ", ".join(wire.shapes)
    label = _label(wire, int((end - start) / (_CHARACTER * 11 / 12)))
    turn = f"translate({x + 5},{(start + end) // 2}) rotate(90)"
    turned = _element(
        group, "g", transform=turn, stroke="#f6f7f8", stroke_width=4, paint_order="stroke"
    )
    _text(turned, label, 0, 0, fill=_FAINT, font_size=11, text_anchor="middle")


def _line(parent: Element, path: str) -> None:
    _element(parent, "path", d=path, fill="none", stroke=_LINE, stroke_width=1.25)


def _rectangle(parent: Element, at: _Rectangle, radius: int, **style: object) -> None:
    _element(
        parent, "rect", x=at.left, y=at.top, width=at.width, height=at.height, rx=radius, **style
    )


def _text(parent: Element, text: str, x: int, y: int, **style: object) -> None:
    if text:
        _element(parent, "text", x=x, y=y, **({"fill": _INK} | style)).text = text


def _element(parent: Element | None, tag: str, /, **attributes: object) -> Element:
    """`font_size=11` is written `font-size="11"`."""
    spelled = {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()}
    return Element(tag, spelled) if parent is None else SubElement(parent, tag, spelled)
