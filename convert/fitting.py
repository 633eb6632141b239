"""Fitting a checkpoint to a net: finding its place, and accounting for every tensor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..dsl import Source
from ..dsl.modules import Module
from ..graph.errors import NetcError
from ..graph.graph import declaration
from ..graph.program import Program
from ..graph.types import Shape
from ..runtime.arrays import checked
from ..runtime.photos import Preprocessing
from ..runtime.weights import check_consts, initialise
from ..semantics.arrays import Array
from .checkpoint import Checkpoint
from .renaming import Renamed

_LISTED = 12


class Guess(NamedTuple):
    number: int
    name: str | None
    probability: float


@dataclass(frozen=True)
class LoadedWeights:
    tensors: dict[str, Array]
    """All of the net's params and state, in signature order."""
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] | None = None
    fresh: tuple[str, ...] = ()
    """The weights of a new head, which were drawn and not read."""

    def top(self, logits: ArrayLike, count: int = 5) -> list[Guess]:
        """The likeliest classes for one example, by the softmax of its logits."""
        scores = np.asarray(logits, np.float64)
        if scores.ndim != 1 or (self.classes and len(self.classes) != len(scores)):
            raise NetcError(f"one example has a logit for each class, not {list(scores.shape)}")
        with np.errstate(invalid="ignore"):
            odds = np.exp(scores - scores.max())
        best = map(int, np.argsort(-scores, kind="stable")[:count])
        names = self.classes or [None] * len(scores)
        return [Guess(i, names[i], float(odds[i] / odds.sum())) for i in best]


def declared_consts(name: str, checkpoint: Checkpoint, source: Source) -> dict[str, object]:
    """The consts that a checkpoint needs, by the names that they have in this source."""
    prefix = _const_prefix(source, checkpoint.net)
    if prefix is None and checkpoint.net:
        raise NetcError(
            f"{name} is for the net {checkpoint.net}, which {source.module.name} neither is nor "
            "imports. For a net of your own, declare the checkpoint in a .toml file, with `net`"
        )
    consts = {f"{prefix or ''}{key}": value for key, value in checkpoint.consts.items()}
    if lacking := [key for key in consts if key not in source.module.consts()]:
        raise NetcError(
            f"{name} sets {', '.join(lacking)}, but {source.module.name} has no such const"
        )
    return consts


def fit(
    name: str,
    checkpoint: Checkpoint,
    source: Source,
    real: DTypeLike,
    new_head: bool = False,
    seed: int = 0,
) -> LoadedWeights:
    program = source.elaborate()
    consts = declared_consts(name, checkpoint, source)
    if not new_head:
        try:
            check_consts(name, consts, program.consts)  # before what may be a long download
        except NetcError as error:
            raise NetcError(f"{error}, or in Python `net.configured_for(weights)`") from None
    file = checkpoint.read()
    owner = checkpoint.net or file.net
    trunk = _trunk(program, owner)
    prefix = _const_prefix(source, owner) if trunk else ""
    consts = {f"{prefix}{key}": value for key, value in file.consts.items()} | consts

    weights = [declaration(x) for x in program.params + program.state]
    shapes = {x.name.removeprefix(trunk): x.type.shape for x in weights if x.name.startswith(trunk)}
    found = checkpoint.renaming.apply(file.tensors, shapes)
    resized = _resized_head(program, trunk, found, shapes) if new_head else {}
    sizes = [pair for old, new in resized.values() for pair in zip(old, new, strict=True)]
    kept = {key: x for key, x in consts.items() if (x, program.consts.get(key)) not in sizes}
    check_consts(name, kept, program.consts)

    added = [x.name for x in weights if not x.name.startswith(trunk)]
    fresh = [trunk + key for key in resized] + added
    problems = _problems(found, {key: x for key, x in shapes.items() if key not in resized})
    if added and not new_head:
        problems.append(_listed(f"outside {trunk[:-1]}, and so to be trained first", added))
    if problems:
        raise NetcError("\n  ".join([f"wrong weights in {name}:", *problems]))

    tensors = {trunk + key: x for key, x in found.tensors.items()}
    tensors |= initialise((x for x in weights if x.name in fresh), seed)
    classes = None if fresh or trunk else checkpoint.classes or file.classes
    match [x.shape for x in program.outputs.values()]:
        case [(count,)] if classes and len(classes) != count and checkpoint.classes:
            raise NetcError(f"{name} names {len(classes)} `classes`, but the net has {count}")
        case _:
            return LoadedWeights(
                checked(f"weights in {name}", weights, tensors, real),
                checkpoint.preprocessing or file.preprocessing,
                classes,
                tuple(fresh),
            )


def _const_prefix(source: Source, net: str | None) -> str | None:
    """What stands before the consts of the file that defines `net`, such as `base.`."""
    seen: set[Module] = set()

    def search(module: Module, prefix: str) -> Iterator[str]:
        seen.add(module)
        if net in module.own:
            yield prefix
        for alias, other in module.imports:
            if other not in seen:
                yield from search(other, prefix + alias)

    return next(search(source.module, ""), None)


def _trunk(program: Program, net: str | None) -> str:
    """What stands before the weights of `net`, where the program calls it as a block."""
    names = [declaration(x).name for x in program.params]
    paths = (f"{x.path}." for x in program.layers if x.block == net != program.name)
    return next((path for path in paths if any(x.startswith(path) for x in names)), "")


def _resized_head(
    program: Program, trunk: str, found: Renamed, shapes: Mapping[str, Shape]
) -> dict[str, tuple[Shape, Shape]]:
    """The old and new shapes of the last layer's weights, where only their sizes have changed."""
    params = [name for x in program.params if (name := declaration(x).name).startswith(trunk)]
    last = params[-1].removeprefix(trunk).rpartition(".")[0] if params else ""
    return {
        name: (x.shape, shapes[name])
        for name, x in found.tensors.items()
        if name.rpartition(".")[0] == last
        and x.shape != shapes[name]
        and x.ndim == len(shapes[name])
    }


def _problems(found: Renamed, shapes: Mapping[str, Shape]) -> list[str]:
    def both(name: str) -> str:
        return name if found.sources[name] == name else f"{name} (there {found.sources[name]})"

    def misshapen(name: str, shape: Shape) -> str:
        hint = ": is it transposed?" if sorted(shape) == sorted(shapes[name]) else ""
        return f"{both(name)} has shape {list(shape)}, not {list(shapes[name])}{hint}"

    def unknown(name: str) -> str:
        close = get_close_matches(name, [found.sources[x] for x in missing[:_LISTED]], n=1)
        return name + "".join(f"; did you mean {x}?" for x in close)

    missing = [name for name in shapes if name not in found.tensors]
    extra = [name for name in found.unused if not name.startswith("optimizer.")]
    kinds = {
        "missing": [*map(both, missing)],
        "extra": [*map(unknown, extra[:_LISTED]), *extra[_LISTED:]],
        "misshapen": [
            misshapen(name, x.shape)
            for name, x in found.tensors.items()
            if x.shape != shapes.get(name, x.shape)
        ],
    }
    return [_listed(kind, items) for kind, items in kinds.items() if items]


def _listed(kind: str, items: Sequence[str]) -> str:
    more = [f"and {len(items) - _LISTED} more"] * (len(items) > _LISTED)
    return "\n    ".join([f"{len(items)} {kind}:", *items[:_LISTED], *more])
