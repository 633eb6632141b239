"""A run's curves, as SVG."""

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil, floor, isfinite, log10
from statistics import fmean
from typing import Any

Points = list[tuple[float, float]]

WIDTH, HEIGHT, LEFT, TOP = 640, 190, 64, 40
"""Of a panel's frame, and the room before it."""
MOST_POINTS = 400
TRAINING, HELD_OUT = "#2563eb", "#d9480f"


def curves(title: str, records: Sequence[Mapping[str, Any]]) -> str:
    def series(key: str) -> Points:
        found = ((x["step"], x.get(key)) for x in records)
        return _thinned([(step, y) for step, y in found if isinstance(y, float) and isfinite(y)])

    panels = {
        "loss": {TRAINING: series("loss"), HELD_OUT: series("held_out_loss")},
        "accuracy": {HELD_OUT: series("held_out_accuracy")},
        "learning rate": {TRAINING: series("lr")},
    }
    panels = {name: lines for name, lines in panels.items() if any(lines.values())}
    steps = max((x["step"] for x in records), default=1)
    pitch = HEIGHT + TOP + 24
    drawn = (
        f'<g transform="translate({LEFT} {TOP + 24 + row * pitch})">{_panel(*each, steps)}</g>'
        for row, each in enumerate(panels.items())
    )
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 32}" '
        f'height="{len(panels) * pitch + 44}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="24" font-size="16">{escape(title)}, by step</text>',
        f'<text x="{LEFT + WIDTH}" y="24" text-anchor="end"><tspan fill="{TRAINING}">training'
        f'</tspan><tspan dx="16" fill="{HELD_OUT}">held out</tspan></text>',
        *drawn,
        "</svg>\n",
    ])  # fmt: skip


def _panel(name: str, lines: Mapping[str, Points], steps: int) -> str:
    values = [y for points in lines.values() for _, y in points]
    levels = _ticks(min(values), max(values))

    def place(step: float, value: float) -> tuple[float, float]:
        height = (value - levels[0]) / (levels[-1] - levels[0])
        return round(WIDTH * step / steps, 1), round(HEIGHT * (1 - height), 1)

    parts = [f'<text y="-10" font-weight="bold">{name}</text>']
    for level in levels:
        _, y = place(0, level)
        parts.append(f'<path d="M0 {y}h{WIDTH}" stroke="#ddd"/>')
        parts.append(f'<text x="-8" y="{y + 4}" text-anchor="end">{level:.4g}</text>')
    for step in (x for x in _ticks(0, max(steps, 5)) if x <= steps):
        x, _ = place(step, 0)
        parts.append(f'<text x="{x}" y="{HEIGHT + 18}" text-anchor="middle">{step:,.0f}</text>')
    for colour, points in lines.items():
        placed = [place(*point) for point in points]
        path = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}"/>')
        if len(placed) <= 50:
            parts += (f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in placed)
    return "\n".join(parts)


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range."""
    span = max(high - low, 1e-3 * abs(high)) or 1
    decade = 10 ** floor(log10(span / 5))
    gap = next(n * decade for n in (1, 2, 5, 10, 20) if n * decade >= span / 5)
    first = floor(low / gap)
    return [n * gap for n in range(first, max(ceil(high / gap), first + 1) + 1)]


def _thinned(points: Points) -> Points:
    """The means of runs of points, where there are too many to draw."""
    size = ceil(len(points) / MOST_POINTS) or 1
    runs = (points[start : start + size] for start in range(0, len(points), size))
    return [(fmean(x for x, _ in run), fmean(y for _, y in run)) for run in runs]
