"""Binding files: drafting one to be edited, and reading it. docs/modules.md has the format."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from math import prod
from pathlib import Path
from typing import Any, cast

from ...graph.errors import NetcError
from ...graph.graph import Graph
from ...graph.types import Axes, Shape, Type, sizes
from ...runtime.signature import Slot
from ..words import plain
from .bind import namesakes
from .binding import Binding, Link, holds, types_of
from .module import Foreign

VERSION = 1
_UNKNOWN = "?"
_HEADER = """\
# How {module} meets the net {net}: a line for each argument and result, in the module's order.
# This is a draft, from names and shapes alone. Check every line.
#
#   {{ value = "NAME" }}              the net's value of that name
#   ..., transpose = [2, 3, 1, 0]   the module has its axes in that order, counting the batch's
#   ..., split = [32, 2, 2, 64]     it is reshaped to this before it is transposed
#   {{ constant = 0.1 }}              an argument that is filled with one number
#   {{ ignore = true }}               a result that isn't judged

version = {version}
"""


def read_binding(path: str | os.PathLike[str]) -> Binding:
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise NetcError(f"can't read {path}: {error.strerror}") from error
    except ValueError as error:
        raise NetcError(f"{path} is not a binding file in TOML: {error}") from error
    if content.get("version") != VERSION:
        raise NetcError(f"{path} must say `version = {VERSION}`, the latest that this netc reads")
    if content.keys() != {"version", "arguments", "results"}:
        raise NetcError(f"{path} must hold just `version`, `arguments` and `results`")
    arguments, results = (_links(path, x, content[f"{x}s"]) for x in ("argument", "result"))
    judged = [link.value for link in results if link.value]
    if not judged:
        raise NetcError(f"{path} ignores every result, which leaves nothing to judge")
    if twice := [name for name in judged if judged.count(name) > 1]:
        raise NetcError(f"{path} binds two results to {twice[0]}: ignore one of them")
    return Binding(arguments, results, "file")


def _links(path: str | os.PathLike[str], what: str, entries: Any) -> tuple[Link, ...]:
    if not isinstance(entries, list):
        raise NetcError(f"{path}: `{what}s` must be a list")
    numbered = enumerate(cast(list[Any], entries))
    return tuple(_link(f"{path}: {what} {n}", entry, what == "result") for n, entry in numbered)


def _link(where: str, entry: Any, is_result: bool) -> Link:
    match entry:
        case {"value": str(value), **layout} if value not in ("", _UNKNOWN):
            lists = cast(dict[str, Any], layout)
            if unknown := lists.keys() - {"split", "transpose"}:
                raise NetcError(f"{where} has `{min(unknown)}`, not `split` or `transpose`")
            split, order = (_axes(where, key, lists.get(key)) for key in ("split", "transpose"))
            return Link(plain(value), split, order)
        case {"constant": int(number) | float(number), **rest} if not rest and not is_result:
            return Link(constant=number)
        case {"ignore": True, **rest} if not rest and is_result:
            return Link()
        case _:
            other = "{ ignore = true }" if is_result else "{ constant = NUMBER }"
            raise NetcError(f'{where} is yet to be given as {{ value = "NAME" }} or {other}')


def _axes(where: str, key: str, numbers: Any) -> Axes | None:
    if numbers is None:
        return None
    if isinstance(numbers, list) and all(type(x) is int and x >= 0 for x in cast(Any, numbers)):
        return tuple(cast(list[int], numbers))
    raise NetcError(f"{where}: `{key}` must be a list of whole numbers, none of them negative")


def draft(module: Foreign, graph: Graph) -> str:
    arguments, results = types_of(graph)
    first = next(x for x in arguments.values() if x.per_example)
    batches = [x.shape[0] for x in module.arguments if x.shape and prod(x.shape[1:]) == first.size]

    def lines(batch: int) -> list[str]:
        return [
            _HEADER.format(module=module.label, net=graph.name, version=VERSION),
            *_section("arguments", module.arguments, arguments, batch),
            *_section("results", module.results, results, batch),
        ]

    # A weight may have the size of a batch. The shortest draft leaves the fewest values unbound.
    return "\n".join(min(map(lines, dict.fromkeys(batches or [1])), key=len))


def _section(
    key: str, slots: Sequence[Slot], types: Mapping[str, Type], batch: int
) -> Iterator[str]:
    """A slot gets its namesake, or else the next free value of its shape in some layout.

    A weight that fits either way, as a square matrix does, lies as most others of its rank do.
    """
    named = namesakes(slots, list(types))
    free = [name for name in types if name not in named]

    def layout(name: str, slot: Slot) -> Axes | None:
        real = slot.dtype if slot.dtype.kind == "f" else float
        return _layout(types[name], batch, slot) if holds(slot, types[name], real) else None

    for number, slot in enumerate(slots):
        fitting = (x for x in free if layout(x, slot) is not None)
        if not named[number] and (name := next(fitting, "")):
            named[number], place = name, free.index(name)
            free = free[place + 1 :] + free[:place]
    pairs = list(zip(named, slots, strict=True))
    weights = [(types[x], slot) for x, slot in pairs if x and not types[x].per_example]
    votes = Counter[int]()  # by rank: how many more weights fit only when moved than only as is
    for type, slot in weights:
        votes[type.rank] += _fits_moved(type, slot) - (type.shape == slot.shape)

    yield f"{key} = ["
    for number, (name, slot) in enumerate(pairs):
        order = name and layout(name, slot)
        if order == () and votes[types[name].rank] > 0 and _fits_moved(types[name], slot):
            order = _usual(types[name])
        entry = f"value = {json.dumps(name or _UNKNOWN, ensure_ascii=False)}"
        entry += f", transpose = {list(order)}" if order else ""
        yield f"  {{ {entry} }},".ljust(72) + f"  # {number}: {slot} {slot.name}".rstrip()
    yield from (f"  # not bound: {name} {list(types[name].batched(batch))}" for name in free)
    yield "]\n"


def _layout(type: Type, batch: int, slot: Slot) -> Axes | None:
    """A transposition that fits: none at all, or else the usual one, or else the first."""
    shape: Shape = type.batched(batch)
    rank = len(shape)
    # Moved axes come before merged ones: [1, 1, n, n] is a reshape of a 1×1 kernel only by chance.
    if shape == slot.shape or sorted(shape) != sorted(slot.shape) or rank > 8:
        return () if Link().fits(shape, slot) else None
    return next(
        x for x in (_usual(type), *permutations(range(rank))) if sizes(shape, x) == slot.shape
    )


def _usual(type: Type) -> Axes:
    """Channels last, which for a matrix is its transpose."""
    if type.per_example:
        return 0, *range(2, type.rank + 1), 1
    return *range(2, type.rank), 1, 0


def _fits_moved(weight: Type, slot: Slot) -> bool:
    movable = weight.rank > 1 and not weight.per_example
    return movable and sizes(weight.shape, _usual(weight)) == slot.shape
