"""Which argument goes to which parameter, of a block or of a builtin."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

from . import syntax as s
from .diagnostics import Mistake, counted, listing, suggest
from .values import (
    Given,
    Value,
    as_bool,
    as_int,
    as_ints,
    as_list,
    as_real,
    as_shape,
    as_tensor,
    show,
)

_Argument = TypeVar("_Argument", Given, s.Argument)


class Signature(NamedTuple):
    callee: str
    names: tuple[str, ...]
    required: tuple[str, ...]
    variadic: bool = False
    """Whether any number of unnamed arguments may follow."""

    def assign(self, arguments: Sequence[_Argument]) -> dict[str, _Argument]:
        """Each argument under its parameter's name, short of those that a variadic one takes."""
        assigned: dict[str, _Argument] = {}
        by_name = False
        for position, argument in enumerate(arguments):
            if argument.name:
                name, by_name = argument.name.text, True
                if name not in self.names:
                    help = suggest(name, self.names) or self._usage
                    message = f"`{self.callee}` has no parameter `{name}`"
                    raise Mistake(message, help, argument.name.span)
                if name in assigned:
                    raise Mistake(f"`{name}` is given twice", self._usage, argument.name.span)
                assigned[name] = argument
            elif by_name:
                message = "this argument needs a name, as it follows one"
                raise Mistake(message, self._usage, argument.span)
            elif position < len(self.names):
                assigned[self.names[position]] = argument
            elif not self.variadic:
                raise Mistake(
                    f"`{self.callee}` takes {counted(len(self.names), 'argument')}, "
                    f"not {len(arguments)}",
                    f"{self._usage}; a piped value counts as the first",
                    argument.span,
                )
        if missing := [f"`{name}`" for name in self.required if name not in assigned]:
            raise Mistake(f"`{self.callee}` needs {listing(missing)}", self._usage)
        return assigned

    @property
    def _usage(self) -> str:
        return usage(f"`{self.callee}`", self.names)


def usage(owner: str, names: Iterable[str]) -> str:
    return f"{owner} takes {listing(f'`{name}`' for name in names)}"


@lru_cache(1024)
def signature_of(block: s.Block) -> Signature:
    return Signature(
        block.name.text if block.name else "block",
        tuple(x.name.text for x in block.parameters),
        tuple(x.name.text for x in block.parameters if x.default is None),
    )


# Builtins

Items: TypeAlias = tuple[Value, ...]
Ints: TypeAlias = tuple[int, ...]
Pairs: TypeAlias = tuple[tuple[int, int], ...]


def _as_pairs(value: Value, what: str) -> Pairs:
    pairs = [as_ints(pair, f"a pair in {what}") for pair in as_list(value, what)]
    if any(len(pair) != 2 for pair in pairs):
        raise Mistake(f"{what} must be a (low, high) pair for each axis, not {show(value)}")
    return tuple((low, high) for low, high in pairs)


_CONVERSIONS: dict[str, Callable[[Value, str], object]] = {
    "Node": as_tensor, "int": as_int, "float": as_real, "bool": as_bool,
    "Items": as_list, "Ints": as_ints, "Shape": as_shape, "Pairs": _as_pairs,
    "Value": lambda value, _: value,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Builtin:
    name: str
    function: Callable[..., Value]

    @cached_property
    def _parameters(self) -> Sequence[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def signature(self) -> Signature:
        named = [x for x in self._parameters if x.kind is not x.VAR_POSITIONAL]
        required = tuple(x.name for x in named if x.default is x.empty)
        variadic = len(named) < len(self._parameters)
        return Signature(self.name, tuple(x.name for x in named), required, variadic)

    @property
    def help(self) -> str:
        return self.function.__doc__ or ""

    def __call__(self, arguments: Sequence[Given]) -> Value:
        assigned = self.signature.assign(arguments)
        values: list[object] = []
        for i, x in enumerate(self._parameters):
            if x.kind is x.VAR_POSITIONAL:
                values += [self._convert(x, given) for given in arguments[i:]]
            else:
                given = assigned.get(x.name)
                values.append(self._convert(x, given) if given else x.default)
        return self.function(*values)

    def _convert(self, parameter: inspect.Parameter, given: Given) -> object:
        try:
            what = f"`{parameter.name}` of `{self.name}`"
            return _CONVERSIONS[parameter.annotation](given.value, what)
        except Mistake as error:
            error.span = given.span
            raise
