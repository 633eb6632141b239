"""A graph as text, for people to read: one line for each node."""

from dataclasses import fields, is_dataclass

from . import primitives as p
from .graph import Graph, declaration
from .node import Node

_LISTED = 8


def text_of(graph: Graph) -> str:
    names = {x: declaration(x).name for x in graph.arguments}
    lines = [f"graph {graph.name}("]
    lines += [f"    {declaration(x).role} {names[x]}: {_type(x)}," for x in graph.arguments]
    lines.append(") {")
    computed = (node for node in graph.nodes if not isinstance(node.op, p.Argument))
    for number, node in enumerate(computed):
        names[node] = f"%{number}"
        operands = ", ".join(names[x] for x in node.operands)
        layer = f"{node.origin.path} {'backward' * node.origin.backward}".strip()
        comment = f"  # {layer}" if layer else ""
        lines.append(f"    %{number}: {_type(node)} = {_spelled(node.op)}({operands}){comment}")
    lines += [f"    {x.role} {x.name} = {names[x.node]}" for x in graph.results]
    return "\n".join([*lines, "}\n"])


def _type(node: Node) -> str:
    return f"{'each ' * node.type.per_example}{node.type}"


def _spelled(attribute: object) -> str:
    """A primitive with its attributes, less those that have their default."""
    match attribute:
        case p.Constant(values=values) if len(values) > _LISTED:
            return f"Constant<{len(values)} values>"
        case p.Constant(values=values):
            return f"Constant<{', '.join(f'{x:.9g}' for x in values)}>"
        case _ if is_dataclass(attribute):
            shown = [(x, getattr(attribute, x.name)) for x in fields(attribute) if x.repr]
            given = [(x.name, _spelled(value)) for x, value in shown if value != x.default]
            parts = [f"{name}={text}" if given[1:] else text for name, text in given]
            return type(attribute).__name__ + f"<{', '.join(parts)}>" * bool(parts)
        case _:
            return str(attribute)
