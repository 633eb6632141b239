"""Files: reading them, following their imports, and finding what a top-level name refers to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..graph.errors import NetcError
from . import limits
from . import syntax as s
from .diagnostics import Diagnostic, Mistake, listing, suggest
from .parser import clean, parse_file

BUNDLED = Path(__file__).parent.parent / "nets"
PRELUDE = Path(__file__).with_name("prelude")

_IMPORTS = "an import's path starts from the folder of the file that has it"


@dataclass(frozen=True, eq=False)
class Definition:
    item: s.Const | s.Block
    module: Module


@dataclass(eq=False)
class Module:
    """One file. It is filled in while it loads, and never changes afterwards."""

    name: str
    items: tuple[s.Item, ...] = ()
    own: dict[str, Definition] = field(default_factory=dict[str, Definition])
    imported: dict[str, Definition | Module] = field(
        default_factory=dict[str, "Definition | Module"]
    )
    imports: list[tuple[str, Module]] = field(default_factory=list[tuple[str, "Module"]])
    """Each with the prefix of its names: `alias.`, or nothing."""

    def find(self, name: str) -> Definition | Module | None:
        """A file's own names and its imports hide the prelude's."""
        return self.own.get(name) or self.imported.get(name) or _from_prelude(name)

    def has_const(self, name: str) -> bool:
        """Whether a name in a shape is a const, and so binds no size. The prelude's never is."""
        found = self.own.get(name) or self.imported.get(name)
        return isinstance(found, Definition) and isinstance(found.item, s.Const)

    def names(self) -> list[str]:
        return [*prelude_sources(), *self.own, *self.imported]

    def consts(self) -> dict[str, Definition]:
        """This file's consts and those of all that it imports, by the names that override them."""
        return dict(self._consts("", set()))

    def _consts(self, prefix: str, seen: set[Module]) -> Iterator[tuple[str, Definition]]:
        seen.add(self)
        for alias, module in self.imports:
            if module not in seen:
                yield from module._consts(prefix + alias, seen)
        for name, definition in self.own.items():
            if isinstance(definition.item, s.Const):
                yield prefix + name, definition


# The prelude. Each definition is parsed when it is first used, since a net needs few of them.

PRELUDE_MODULE = Module("prelude")
PRELUDE_FOLDER = "<prelude>/"  # as spans name it


@cache
def prelude_sources() -> Mapping[str, tuple[str, str]]:
    """For each name: its file, and its text after enough blank lines to keep its line numbers."""
    sources: dict[str, tuple[str, str]] = {}
    for path in sorted(PRELUDE.glob("*.net")):
        text = path.read_text(encoding="utf-8")
        heads = list(re.finditer(r"^(?:block|const) (\w+)", text, re.MULTILINE))
        for head, end in zip(heads, [*(h.start() for h in heads[1:]), len(text)], strict=True):
            above = "\n" * text.count("\n", 0, head.start())
            sources[head[1]] = f"{PRELUDE_FOLDER}{path.name}", above + text[head.start() : end]
    return sources


@cache
def _prelude_definition(name: str) -> Definition:
    file, text = prelude_sources()[name]
    (item,) = parse_file(text, file)
    assert isinstance(item, s.Const | s.Block)
    return Definition(item, PRELUDE_MODULE)


def _from_prelude(name: str) -> Definition | None:
    return _prelude_definition(name) if name in prelude_sources() else None


# Users' files


def bundled_nets() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.net"))


class Loader:
    """Loads a file and all that it imports, each once."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.modules: list[Module] = []
        """Each after those that it imports."""
        self._loaded: dict[Path, Module] = {}
        self._loading: dict[Path, str] = {}

    def load(self, net: str | Path, folder: Path = Path()) -> Module:
        """`net` is a bundled net's name, or a path from `folder`."""
        bundled = isinstance(net, str) and net in bundled_nets()
        path = BUNDLED / f"{net}.net" if bundled else folder / net
        name = f"nets/{path.name}" if path.parent == BUNDLED else str(path)
        text = read(path, name)
        key = path.resolve()
        if key in self._loading:
            cycle = list(self._loading.values())[list(self._loading).index(key) :]
            help = "move what they share into a file that imports neither"
            raise Mistake(f"imports form a cycle: {' -> '.join([*cycle, name])}", help)
        if len(self._loading) >= limits.IMPORT_DEPTH:
            raise NetcError(f"imports nest more than {limits.IMPORT_DEPTH} deep")
        if key not in self._loaded:
            self._loading[key] = name
            self._loaded[key] = self.loads(text, name, path.parent)
            del self._loading[key]
        return self._loaded[key]

    def loads(self, text: str, name: str, folder: Path) -> Module:
        self.texts[name] = text = clean(text)
        if sum(map(len, self.texts.values())) > limits.SOURCE_BYTES:
            raise _too_large(name)
        module = Module(name, parse_file(text, name))
        places: dict[str, s.Syntax] = {}

        def claim(text: str, place: s.Syntax) -> str:
            if (first := places.setdefault(text, place)) is not place:
                help = "rename one of them, or import with `as name`"
                message = f"`{text}` is defined twice, first at line {first.span.line}"
                raise Diagnostic(message, place.span, help)
            return text

        for item in module.items:
            match item:
                case s.Import(alias=None):
                    module.imports.append(("", other := self._import(item, folder)))
                    module.imported |= {claim(n, item.path): d for n, d in other.own.items()}
                case s.Import(alias=s.Name() as alias):
                    module.imports.append((f"{alias.text}.", other := self._import(item, folder)))
                    module.imported[claim(alias.text, alias)] = other
                case s.Const(name=s.Name() as own) | s.Block(name=s.Name() as own):
                    module.own[claim(own.text, own)] = Definition(item, module)
                case _:
                    pass
        self.modules.append(module)
        return module

    def _import(self, item: s.Import, folder: Path) -> Module:
        target = str(item.path.value)
        if not target.endswith(".net") and target not in bundled_nets():
            message = "an import names a .net file or a bundled net"
            help = suggest(target, bundled_nets()) or 'write one like `import "layers.net";`'
            raise Diagnostic(message, item.path.span, help)
        try:
            return self.load(target, folder)
        except Diagnostic:
            raise
        except NetcError as error:
            help = error.help if isinstance(error, Mistake) else _IMPORTS
            raise Diagnostic(str(error), item.path.span, help) from None


def read(path: Path, name: str) -> str:
    """The text as it was saved, with any byte-order mark and its own line endings."""
    try:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "doesn't exist"
            raise NetcError(f"{name} {problem}{_instead(path)}")
        if path.stat().st_size > limits.SOURCE_BYTES:
            raise _too_large(name)
        return path.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise NetcError(f"{name} is not UTF-8 text (see byte {error.start}): save it so") from None
    except (OSError, ValueError) as error:
        raise NetcError(f"can't read {name}: {getattr(error, 'strerror', error)}") from None


def _too_large(name: str) -> NetcError:
    return NetcError(
        f"{name} is too large: a net's source, with its imports, "
        f"can have {limits.SOURCE_BYTES:,} bytes"
    )


def _instead(path: Path) -> str:
    """What may have been meant by a path that leads to no file."""
    files = sorted(other.name for other in path.parent.glob("*.net") if other != path)
    help = suggest(path.name, bundled_nets() + files)
    if not help and not path.suffix:
        help = f"the bundled nets are {listing(bundled_nets())}"
    return f"; {help}" if help else ""
