"""Make a graph of inference stand alone: its weights inside it, and its input's normalisation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ..graph import build as b
from ..graph import primitives as p
from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration, rewrite
from ..graph.node import Node
from ..graph.origin import Origin, at
from ..graph.types import REAL
from ..graph.weights import Range
from .primitives import Embedded


def embedding(graph: Graph, weights: Mapping[str, NDArray[Any]]) -> Graph:
    """The graph with these arguments as constants."""
    constants = {
        x: Node(Embedded(weights[name]), (), replace(x.origin, path=name))
        for x in graph.arguments
        if (name := declaration(x).name) in weights
    }
    kept = tuple(x for x in graph.arguments if x not in constants)
    return replace(rewrite(graph, lambda node, _: constants.get(node)), arguments=kept)


def normalising(graph: Graph, mean: Sequence[float], std: Sequence[float]) -> Graph:
    """The graph on pixels in [0, 1]: its first input x becomes (`x.pixels` − mean) / std."""
    image, *others = graph.arguments
    declared, channels = declaration(image), len(mean)
    if image.type.kind != REAL or image.shape[:1] != (channels,):
        raise NetcError(
            f"the weights normalise {channels} channel(s), but {declared.name} is {image.type}"
        )

    def along_channels(values: Sequence[float]) -> Node:
        return b.broadcast(p.Constant(tuple(values), (channels,))(), image.shape, (0,))

    with at(Origin("normalise", image.origin.span)):
        pixels = replace(declared, name=f"{declared.name}.pixels", range=Range(0, 1))()
        normalised = (pixels - along_channels(mean)) / along_channels(std)
    both = replace(graph, arguments=(pixels, *graph.arguments))
    replaced = rewrite(both, lambda node, _: normalised if node is image else None)
    return replace(replaced, arguments=(pixels, *others))
