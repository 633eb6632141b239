"""Pictures of nets: a source's outline, to boxes and wires, to SVG."""

from .diagram import Diagram, diagram_of
from .svg import to_svg

__all__ = ["Diagram", "diagram_of", "to_svg"]
