"""Bind a module to a net: by name, by position or by a file. What doesn't fit is shown, whole."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod

import numpy as np

from ...graph.errors import NetcError
from ...graph.graph import Graph
from ...graph.options import DType
from ...graph.primitives import Argument
from ...graph.types import REAL, Type
from ...runtime.arrays import REAL_DTYPES
from ...runtime.signature import Slot
from ..words import aligned, some
from .binding import Binding, Link, holds, types_of
from .module import Foreign

_WEIGHTS = ("param", "state")
_SHOWN = 40
"""The most rows of a table of misfits."""


@dataclass(frozen=True)
class Bound:
    module: Foreign
    binding: Binding
    batch: int
    dtype: DType
    embedded: tuple[str, ...]
    """The weights that the results depend on, and that are no arguments of the module."""


def bind(module: Foreign, graph: Graph, dtype: DType | None, given: Binding | None) -> Bound:
    """Without a `dtype`, it is f64 if the module's reals are, and else f32."""
    wide = any(x.dtype == np.float64 for x in module.results)
    dtype = dtype or ("f64" if wide else "f32")
    misfits: list[str] = []
    for binding in [given] if given else _proposals(module, graph):
        bound = Bound(module, binding, batch_size(module, binding, graph), dtype, ())
        if misfit := _misfit(bound, graph):
            misfits.append(misfit)
            continue
        taken = {link.value for link in binding.arguments}
        absent = [x for x in _needed(binding.restricted(graph)) if x.name not in taken]
        if lacking := [x for x in absent if x.role not in _WEIGHTS]:
            names = some([x.name for x in lacking])
            raise NetcError(f"{module.label} has no argument for {names}{_rate_hint(lacking)}")
        return Bound(module, binding, bound.batch, dtype, tuple(x.name for x in absent))
    advice = "correct the binding file" if given else "--draft-binding FILE writes one to edit"
    raise NetcError(
        f"{module.label} doesn't fit {graph.name}:\n{misfits[0]}\n"
        f"Check --mode and --set{_rate_hint(graph.signature)}. Any other order or layout takes a "
        f"binding: {advice}"
    )


def _needed(graph: Graph) -> list[Argument]:
    return [
        x for x, node in zip(graph.signature, graph.arguments, strict=True) if node in graph.nodes
    ]


def _rate_hint(arguments: Iterable[Argument]) -> str:
    takes_rate = any(x.role == "rate" for x in arguments)
    return "; if the module's rate is a constant, give it as --lr" * takes_rate


def batch_size(module: Foreign, binding: Binding, graph: Graph) -> int:
    """That of the first argument, or else result, that holds a whole number of examples."""
    sides = (binding.arguments, module.arguments), (binding.results, module.results)
    for (links, slots), types in zip(sides, types_of(graph), strict=True):
        for link, slot in zip(links, slots, strict=False):
            if link.value in types and types[link.value].per_example:
                batch, rest = divmod(prod(slot.shape), types[link.value].size)
                if batch and not rest:
                    return batch
    return 1


# Without a file


def _proposals(module: Foreign, graph: Graph) -> Iterator[Binding]:
    """The bindings that need no guess, the likeliest first. There is at least one."""
    results = [x.name for x in graph.results]
    loose = [x.name for x in graph.results if x.role in ("output", "loss")]
    first_group = [x.name for x in graph.results if x.role == graph.results[0].role]
    named_results = _by_name(module.results, results, loose)
    returned = named_results or (
        first_group if len(module.results) == len(first_group) else results
    )
    links = tuple(map(Link, returned))

    signature = [x.name for x in graph.signature]
    examples = [x.name for x in graph.taking("input", "target", "rate", "random")]
    but_rate = [x.name for x in graph.taking("input", "target", "random")]
    namings = (_by_name(module.arguments, signature, x) for x in (examples, but_rate))
    if named := next(filter(None, namings), None):
        by_name = named_results or len(returned) == 1
        yield Binding(tuple(map(Link, named)), links, "name" if by_name else "position")
        return
    some_named = namesakes(module.arguments, signature)
    if len(signature) / 2 < len(set(some_named) - {""}) and "" in some_named:
        # It can't fit, but it makes the table that shows which names stand in the way.
        yield Binding(tuple(Link(name or "?") for name in some_named), links, "name")
    lists = [
        graph.signature,
        _needed(Binding((), links, "position").restricted(graph)),  # JAX drops the others
        [x for x in graph.signature if x.role != "state"],
        [x for x in graph.signature if x.role not in _WEIGHTS],
    ]
    for taken in [x for x in lists if len(x) == len(module.arguments)] or lists[:1]:
        yield Binding(tuple(Link(x.name) for x in taken), links, "position")


def _by_name(slots: Sequence[Slot], names: Sequence[str], loose: Sequence[str]) -> list[str] | None:
    """The net's name for each slot. Those of `loose` may go by other names, if in order."""
    found = namesakes(slots, names)
    rest = [name for name in loose if name not in found]
    if not any(found) or found.count("") not in (0, len(rest)):
        return None
    return [name or rest.pop(0) for name in found]


def namesakes(slots: Sequence[Slot], names: Sequence[str]) -> list[str]:
    """For each slot, the one name with which its own ends, whatever stands between the words.

    So `params['stem']['conv']['weight']` and `stem_conv_weight` are both `stem.conv.weight`.
    """
    spelled: dict[tuple[str, ...], str] = {}
    for name in names:
        spelled[_words(name)] = "" if _words(name) in spelled else name

    def namesake(name: str) -> str:
        words = _words(name)
        endings = (words[start:] for start in range(len(words)))
        return name if name in names else next((spelled[x] for x in endings if x in spelled), "")

    found = [namesake(slot.name) for slot in slots]
    return [name if found.count(name) == 1 else "" for name in found]


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name))


# Side by side


def side_by_side(bound: Bound, graph: Graph) -> list[tuple[str, ...]]:
    """A row for each argument and each result. Its last cell is empty, or says what doesn't fit."""
    module, binding = bound.module, bound.binding
    sides = (
        ("argument", module.arguments, binding.arguments),
        ("result", module.results, binding.results),
    )
    return [
        (f"{what} {number}", *_row(bound, slot, link, types))
        for (what, slots, links), types in zip(sides, types_of(graph), strict=True)
        for number, (slot, link) in enumerate(zip_longest(slots, links))
    ]


def _row(
    bound: Bound, slot: Slot | None, link: Link | None, types: Mapping[str, Type]
) -> tuple[str, ...]:
    theirs = (slot.name, str(slot)) if slot else ("", "")
    if link is None:
        return *theirs, "", "", "one too many"
    if not link.value:
        return *theirs, "", "", "" if slot else "missing"
    if link.value not in types:
        return *theirs, link.value, "", "the net has no such value"
    type, real = types[link.value], np.dtype(REAL_DTYPES[bound.dtype])
    shape = type.batched(bound.batch)
    ours = link.value, f"{real if type.kind == REAL else type.kind}{list(shape)}"
    if slot is None:
        return *theirs, *ours, "missing"
    flattened = (type.shape, (bound.batch, type.size)) if type.per_example else ()
    plain = bound.binding.how == "file" or slot.shape in (shape, *flattened)
    if not (plain and link.fits(shape, slot)):
        transposed = shape != slot.shape and sorted(shape) == sorted(slot.shape)
        return *theirs, *ours, "another layout?" if transposed else "another shape"
    return *theirs, *ours, "" if holds(slot, type, real) else "another element type"


def _misfit(bound: Bound, graph: Graph) -> str:
    rows = side_by_side(bound, graph)
    bad = [row for row in rows if row[-1]]
    if not bad:
        return ""
    shown = rows if len(rows) <= _SHOWN else bad[:_SHOWN]
    table = aligned(
        [("", "the module's", "", f"the net's, by {bound.binding.how}", "", ""), *shown]
    )
    rest = f"\n({len(bad)} of {len(rows)} don't fit)" * (len(shown) < len(rows))
    return table + rest
