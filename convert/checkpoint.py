"""What is known of a checkpoint besides its tensors, as a TOML file declares it.

docs/pretrained.md describes the format. Those in `checkpoints/` are the known `hf:` names.
"""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from ..graph.errors import NetcError
from ..runtime.photos import Preprocessing
from ..runtime.weights import WeightFile, read_weights
from . import hub
from .renaming import Renaming, Rule

FORMAT = 1
KNOWN = Path(__file__).with_name("checkpoints")
_DEPTH = 8
_BYTES = 2**24


@dataclass(frozen=True)
class Checkpoint:
    weights: str = ""
    """A safetensors file, or an `hf:` name for one."""
    net: str | None = None
    consts: Mapping[str, object] = field(default_factory=dict[str, object])
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] | None = None
    renaming: Renaming = field(default_factory=Renaming)

    def read(self) -> WeightFile:
        remote = self.weights.startswith(hub.PREFIX)
        return read_weights(hub.download(self.weights) if remote else self.weights)


def known_checkpoints() -> dict[str, Path]:
    return {f"{hub.PREFIX}{x.parent.name}/{x.stem}": x for x in sorted(KNOWN.glob("*/*.toml"))}


def find_checkpoint(name: str | os.PathLike[str]) -> Checkpoint:
    """For a declaration's path or a known name, what it declares. Any other name is just a file."""
    name = os.fspath(name)
    if (path := _declaration(name, Path())) is None:
        return Checkpoint(name)
    try:
        checkpoint = _versioned(_read(path, _DEPTH), name)
    except NetcError as error:
        raise NetcError(f"{name}: {error}") from None
    if not checkpoint.weights:
        raise NetcError(f'{name} names no tensors: add `weights = "FILE.safetensors"`')
    return checkpoint


def _declaration(name: str, folder: Path) -> Path | None:
    if name.startswith(hub.PREFIX):
        return known_checkpoints().get(hub.model_of(name))
    return folder / name if name.lower().endswith(".toml") else None


def _versioned(checkpoint: Checkpoint, name: str) -> Checkpoint:
    """A known name with a revision or a file reads that, rather than the declared one."""
    other = name.startswith(hub.PREFIX) and name != hub.model_of(name)
    return replace(checkpoint, weights=name) if other else checkpoint


def _read(path: Path, depth: int) -> Checkpoint:
    try:
        data = tomllib.loads(_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise NetcError(f"not TOML: {error}") from None
    if type(data.get("format")) is not int:
        raise NetcError(f"a checkpoint's declaration starts with `format = {FORMAT}`")
    if data["format"] > FORMAT:
        raise NetcError(
            f"it has format {data['format']}, and this netc reads up to {FORMAT}: upgrade"
        )
    _check(data, _KEYS, "it")

    base = _base(data["like"], path.parent, depth) if "like" in data else Checkpoint()
    rules = [_rule(*entry) for entry in data.get("names", {}).items()]
    checkpoint = replace(
        base,
        net=data.get("net", base.net),
        consts={**base.consts, **data.get("consts", {})},
        renaming=Renaming(
            (*rules, *base.renaming.rules),
            {**base.renaming.leaves, **data.get("leaves", {})},
            (*data.get("ignore", ()), *base.renaming.ignore),
            data.get("prefix", base.renaming.prefix),
        ),
    )
    if weights := data.get("weights"):
        remote = weights.startswith(hub.PREFIX)
        checkpoint = replace(checkpoint, weights=weights if remote else str(path.parent / weights))
    if "preprocessing" in data:
        inherited = vars(base.preprocessing) if base.preprocessing else {}
        preprocessing = Preprocessing.from_dict(inherited | data["preprocessing"])
        checkpoint = replace(checkpoint, preprocessing=preprocessing)
    if "classes" in data:
        checkpoint = replace(checkpoint, classes=_classes(data["classes"], path.parent))
    return checkpoint


def _base(like: str, folder: Path, depth: int) -> Checkpoint:
    if (path := _declaration(like, folder)) is None:
        known = ", ".join(known_checkpoints())
        raise NetcError(f"`like` names a .toml file or one of {known}, not {like}")
    if not depth:
        raise NetcError(f"`like` goes round in a circle, or more than {_DEPTH} files deep")
    return _versioned(_read(path, depth - 1), like)


def _rule(path: str, entry: str | dict[str, Any]) -> Rule:
    if isinstance(entry, str):
        return Rule(path, entry)
    _check(entry, _RULE_KEYS, f'the rule for "{path}" (a path with dots needs quotes)')
    layout = {key: value for key, value in entry.items() if key != "from"}
    return Rule(path, entry.get("from", path), **layout)


def _classes(names: str | list[str], folder: Path) -> tuple[str, ...] | None:
    lines = _text(folder / names).rstrip().split("\n") if isinstance(names, str) else names
    return tuple(line.strip() for line in lines) or None


def _text(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > _BYTES:
            raise NetcError(f"{path} is not there, or is not a file of at most {_BYTES:,} bytes")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise NetcError(f"{path} is not UTF-8 text: save it so") from None
    except OSError as error:
        raise NetcError(f"can't read {path}: {error.strerror}") from error


# What each key may hold

Test = Callable[[object], bool]


def _is(*types: type) -> Test:
    return lambda x: type(x) in types


def _list(test: Test) -> Test:
    return lambda x: isinstance(x, list) and all(map(test, cast(list[object], x)))


def _table(test: Test) -> Test:
    return lambda x: isinstance(x, dict) and all(map(test, cast(dict[str, object], x).values()))


def _const(x: object) -> bool:
    return _is(bool, int, float, str)(x) or _list(_const)(x)


_KEYS: Mapping[str, tuple[str, Test]] = {
    "format": ("a number", _is(int)),
    "like": ("a string", _is(str)),
    "net": ("a string", _is(str)),
    "weights": ("a string", _is(str)),
    "classes": ("a file's name or a list of names", lambda x: _is(str)(x) or _list(_is(str))(x)),
    "prefix": ("a string", _is(str)),
    "ignore": ("a list of strings", _list(_is(str))),
    "consts": ("a table of numbers, bools, strings and lists", _table(_const)),
    "preprocessing": ("a table", _is(dict)),
    "names": ("a table of strings and tables", _table(_is(str, dict))),
    "leaves": ("a table of strings", _table(_is(str))),
}
_RULE_KEYS: Mapping[str, tuple[str, Test]] = {
    "from": ("a string", _is(str)),
    "view": ("a list of sizes", _list(_is(int))),
    "transpose": ("true or a list of axes", lambda x: _is(bool)(x) or _list(_is(int))(x)),
    "part": ("a list [i, n]", _list(_is(int))),
    "axis": ("an int", _is(int)),
}


def _check(table: Mapping[str, object], keys: Mapping[str, tuple[str, Test]], what: str) -> None:
    for key, value in table.items():
        if key not in keys:
            close = get_close_matches(key, keys, n=1)
            help = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(keys)}"
            raise NetcError(f"{what} has an unknown key `{key}`; {help}")
        expected, test = keys[key]
        if not test(value):
            raise NetcError(f"`{key}` must be {expected}")
