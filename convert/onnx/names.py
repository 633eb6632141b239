"""Names. All of the model's text that reaches the source passes through `identifier`."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import count

from onnx import NodeProto

Path = tuple[str, ...]

_LONGEST = 48
_DEEPEST = 12
# What exporters make up, for values and for nodes
_MADE_UP = re.compile(r"(onnx::|val_|_v_|node_).*|.*_output_\d+|[A-Z][A-Za-z]*(_\d+)?|[a-z]?\d*")
_HUMP = re.compile(r"(?<=[a-z]{2}|.\d)(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")  # ViT|Patch|Embed
_WEIGHT = re.compile(r"[./_:]?(weights?|bias|weight_bias|kernel|gamma|beta|scale)(:\d+)?$")


def identifier(text: str, default: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[A-Za-z0-9]+", plain))[-_LONGEST:].lstrip("_")
    return f"{default}_{name}" if name[:1].isdigit() else name or default


class Namespace:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._counters: dict[str, count[int]] = {}

    def claim(self, text: str, default: str = "x") -> str:
        name = stem = identifier(text, default)
        while name in self.taken:
            name = f"{stem}_{next(self._counters.setdefault(stem, count(1)))}"
        self.taken.add(name)
        return name


def telling(name: str) -> str:
    """The name, unless it says nothing of the model."""
    return "" if _MADE_UP.fullmatch(name) else name


def parts(name: str) -> Path:
    return tuple(filter(None, re.split(r"[./]", name)))[-_DEEPEST:]


def owner(weight: str) -> Path:
    """The module that has a weight of this name."""
    return parts(_WEIGHT.sub("", weight))


def module(node: NodeProto) -> Path | None:
    """The path of the module that a node came from, as either of PyTorch's exporters records it."""
    scopes = _recorded(node, "name_scopes")
    if len(scopes) > 1 and not scopes[0]:
        return parts(scopes[-2])
    if "/" not in node.name:
        return None
    path, previous = list[str](), ()
    for scope in map(parts, node.name.split("/")[:-1]):  # layer1/layer1.0 is layer1.0
        path += scope[len(previous) :] if scope[:-1] == previous else scope
        previous = scope
    return tuple(path[-_DEEPEST:])


def classes(node: NodeProto) -> dict[Path, str]:
    """The classes of the modules around a node, in snake case."""
    scopes, kinds = _recorded(node, "name_scopes"), _recorded(node, "class_hierarchy")
    return {
        parts(scope): _HUMP.sub("_", kind.rpartition(".")[2]).lower()
        for scope, kind in zip(scopes[:-1], kinds, strict=False)
    }


def _recorded(node: NodeProto, key: str) -> list[str]:
    text = next((x.value for x in node.metadata_props if x.key == f"pkg.torch.onnx.{key}"), "")
    return re.findall(r"'([^']*)'", text)
