"""Taps: the values of layers inside a net, as further outputs."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from ..graph.errors import NetcError
from ..graph.program import Program


def tapped(program: Program, paths: Sequence[str]) -> Program:
    """A tap bears its layer's path. Where a layer gives several tensors, they are `path[0]`, …"""
    outputs = dict(program.outputs)
    for path in dict.fromkeys(paths):
        nodes = [node for layer in program.layers if layer.path == path for node in layer.outputs]
        if not nodes:
            raise NetcError(f"{program.name} has no layer called {path}{_advice(program, path)}")
        names = [f"{path}[{n}]" for n in range(len(nodes))] if nodes[1:] else [path]
        for name, node in zip(names, nodes, strict=True):
            # An output may have a layer's name and another value.
            outputs[name if outputs.get(name, node) is node else f"{name}[0]"] = node
    return replace(program, outputs=outputs)


def _advice(program: Program, path: str) -> str:
    known = list(dict.fromkeys(layer.path for layer in program.layers if layer.path))
    inner = [x for x in known if x.endswith(f".{path}")]
    if close := inner[:3] or get_close_matches(path, known):
        return f": did you mean {' or '.join(close)}?"
    return f", only {', '.join(x for x in known if '.' not in x)} and those inside" if known else ""
