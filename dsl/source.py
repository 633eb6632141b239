"""A loaded source, and the `Program` that it gives for inference or for training."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from ..graph.origin import Span
from ..graph.program import Program
from . import calls
from . import syntax as s
from .assembly import Elaboration, assemble, check_same_weights
from .consts import overrides
from .diagnostics import Diagnostic, quote, quoting
from .evaluator import Evaluator
from .modules import Definition, Loader, Module
from .names import check_names
from .outline import Step
from .unused import unused
from .values import Value

_Mode = tuple[bool, tuple[str, ...]]  # whether training, and the frozen paths

_NOTHING: Mapping[str, object] = MappingProxyType({})


def load(net: str | Path, consts: Mapping[str, object] = _NOTHING) -> "Source":
    """Read a .net file, or the bundled net of that name, with some of its consts overridden."""
    return _source(lambda loader: loader.load(net), consts)


def loads(text: str, consts: Mapping[str, object] = _NOTHING, name: str = "<text>") -> "Source":
    """Read a source from a string. Its imports start from the working directory."""
    return _source(lambda loader: loader.loads(text, name, Path()), consts)


def _source(read: Callable[[Loader], Module], consts: Mapping[str, object]) -> "Source":
    loader = Loader()
    with quoting(loader.texts):
        module = read(loader)
        for each in loader.modules:
            check_names(each, each.items)
        nets = [item for item in module.items if isinstance(item, s.Net)]
        losses = [item for item in module.items if isinstance(item, s.Loss)]
        if not nets:
            help = "declare one, such as `net model(x: [784]) -> [10] { x |> dense(10) }`"
            raise Diagnostic("this file has no net", Span(module.name, 1, 1, 1, 1), help)
        for word, items in (("net", nets), ("loss", losses)):
            if len(items) > 1:
                message = f"a file has one {word}, and line {items[0].span.line} declares it"
                raise Diagnostic(message, items[1].span, "make the other a `block`")
        loss = losses[0] if losses else None
        return Source(module, nets[0], loss, overrides(module, consts), loader.texts)


@dataclass(frozen=True, eq=False)
class Source:
    module: Module
    net: s.Net
    loss: s.Loss | None
    overrides: Mapping[Definition, Value]
    texts: Mapping[str, str]
    """Of each file, by the name that spans give it."""
    _memo: calls.Memo = field(default_factory=calls.Memo, repr=False)
    _done: dict[_Mode, Elaboration] = field(default_factory=dict[_Mode, Elaboration], repr=False)

    def elaborate(self, training: bool = False, frozen: Collection[str] = ()) -> Program:
        """Under a path in `frozen`, `training` reads false and so no state changes."""
        return self._in(training, (frozen,) if isinstance(frozen, str) else tuple(frozen)).program

    def outline(self) -> tuple[Step, ...]:
        """The calls, loops and operations of inference."""
        return self._in(False).outline

    def warnings(self) -> list[Diagnostic]:
        """Of the inputs, weights and labels that neither inference nor training uses."""
        found = unused([self._in(False), self._in(True)])
        quote(found, self.texts)
        return found

    def _in(self, training: bool, frozen: tuple[str, ...] = ()) -> Elaboration:
        if (training, frozen) not in self._done:
            evaluator = Evaluator(self.overrides, training, frozen, self._memo)
            with quoting(self.texts):
                elaboration = assemble(evaluator, self.module, self.net, self.loss)
                if training:
                    check_same_weights(self.elaborate(), elaboration.program)
            self._done[training, frozen] = elaboration
        return self._done[training, frozen]
