"""Where an imported net, which computes what its model does, would not train as the model did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...semantics.arrays import Array

_LISTED = 6


def cautions(weights: Mapping[str, Array], ops: Mapping[str, str]) -> Iterator[str]:
    """`ops` has, for each weight, the layer that owns it, or else `param` or `state`."""
    learned = {name: x for name, x in weights.items() if ops[name] != "state"}
    if tied := [" = ".join(names) for names in _equal(learned)]:
        yield f"these weights are equal, as if tied, but training moves them apart: {_listed(tied)}"
    if loose := [name for name, op in ops.items() if op == "param"]:
        yield f"these params may be fixed tables, which need --freeze in training: {_listed(loose)}"


def _equal(weights: Mapping[str, Array]) -> list[list[str]]:
    """By value, since an exporter may itself copy a tied weight in order to transpose it."""
    groups = defaultdict[frozenset[int], list[str]](list)
    for name, x in weights.items():
        if x.min() < x.max():  # layers that start at a constant are equal by chance
            layouts = (x, x.T) if x.ndim == 2 else (x,)
            groups[frozenset(hash(each.tobytes()) for each in layouts)].append(name)
    return [names for names in groups.values() if names[1:]]


def _listed(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _LISTED} more"] * (len(items) > _LISTED)
    return ", ".join([*items[:_LISTED], *more])
