"""Reading a model: the file, its inputs' types, and what its nodes say."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.checker import ValidationError

from ...graph.errors import NetcError
from ...graph.types import Shape
from ...semantics.arrays import Array
from .ops import NEWEST, OLDEST
from .terms import Refusal, require

Opsets = Mapping[str, int]


def read(path: Path) -> ModelProto:
    """ONNX confines external data to plain files inside the model's folder."""
    try:
        model = onnx.load(path, format="protobuf")  # pyright: ignore[reportUnknownMemberType]
    except OSError as error:
        raise NetcError(f"can't read {path}: {error.strerror or error}") from error
    except DecodeError as error:
        raise NetcError(f"{path} is not a whole ONNX model") from error
    except (ValidationError, ValueError, TypeError) as error:
        raise NetcError(f"can't read the external data of {path}: {error}") from error
    if not _is_text(model):
        raise NetcError(f"{path} is damaged: a name in it is not UTF-8")
    if not model.graph.output or not model.opset_import:
        raise NetcError(f"{path} is not a whole ONNX model: it has no outputs, or no opset")
    version = opsets(model.opset_import).get("", NEWEST)
    if not OLDEST <= version <= NEWEST:
        raise NetcError(
            f"{path} has opset {version}, and netc imports {OLDEST} to {NEWEST}: "
            "export it again, or convert it with onnx.version_converter"
        )
    return model


def _is_text(message: Message) -> bool:
    """Protobuf gives bytes for a string that it can't decode."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            value = getattr(message, field.name)
            given = value if field.is_repeated else [value] * message.HasField(field.name)
            if any(isinstance(x, bytes) or not (isinstance(x, str) or _is_text(x)) for x in given):
                return False
    return True


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain(x.domain): x.version for x in imports}


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def dtype(element_type: int) -> np.dtype[Any]:
    require(element_type in helper.get_all_tensor_dtypes(), "a value is no tensor")
    return helper.tensor_dtype_to_np_dtype(element_type)


def array(tensor: TensorProto) -> Array:
    require(tensor.data_location != TensorProto.EXTERNAL, "it refers to external data")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise Refusal(f"the tensor {tensor.name} is damaged: {error}") from error


def attribute(proto: AttributeProto) -> Any:
    require(proto.type != AttributeProto.SPARSE_TENSOR, "it holds a sparse tensor")
    value = helper.get_attribute_value(proto)
    if isinstance(value, TensorProto):
        return array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, in order, and the names that are read."""
    names, kept = set(outputs), list[NodeProto]()
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            kept.append(node)
            names.update(filter(None, _reads(node)))
    return kept[::-1], names


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (x.g for x in node.attribute if x.type == AttributeProto.GRAPH):
        yield from (output.name for output in graph.output)
        yield from (name for inner in graph.node for name in _reads(inner))


# Inputs


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    """Without the batch."""


def signature(
    model: ModelProto, batched: bool, sizes: Mapping[str, int]
) -> tuple[list[Input], int | str]:
    """The inputs, and the size of the batch: its name if it is symbolic, and 1 if there is none."""
    weights = {x.name for x in model.graph.initializer}
    declared = [x for x in model.graph.input if x.name not in weights]
    if not declared:
        raise NetcError("the model has no inputs")
    axes = {x.name: _axes(x) for x in declared}
    symbols = dict.fromkeys(n for shape in axes.values() for n in shape if isinstance(n, str))
    for name, size in sizes.items():
        if name not in symbols:
            known = f"only {', '.join(symbols)}" if symbols else "or any other"
            raise NetcError(f"the model's inputs have no symbolic size {name}, {known}")
        if type(size) is not int or not 0 < size < 2**31:
            raise NetcError(f"the size {name} must be a positive integer below 2³¹, not {size}")
    shapes = {
        name: [sizes.get(n, n) if isinstance(n, str) else n for n in shape]
        for name, shape in axes.items()
    }
    count = _batch(shapes) if batched else 1
    shapes = {name: shape[batched:] for name, shape in shapes.items()}
    if free := dict.fromkeys(n for shape in shapes.values() for n in shape if isinstance(n, str)):
        options = " ".join(f"--size {name}=N" for name in free)
        raise NetcError(f"a net's sizes are fixed, but the model leaves some open: give {options}")
    return [
        Input(x.name, dtype(x.type.tensor_type.elem_type), tuple(map(int, shapes[x.name])))
        for x in declared
    ], count


def _axes(value: onnx.ValueInfoProto) -> list[int | str]:
    """An open size with no name of its own is called after its input and its axis."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        raise NetcError(f"the input {value.name} is not a tensor with a known number of axes")
    return [
        n.dim_value
        if n.HasField("dim_value") and n.dim_value >= 0
        else n.dim_param or f"{value.name}.{axis}"
        for axis, n in enumerate(tensor.shape.dim)
    ]


def _batch(shapes: Mapping[str, list[int | str]]) -> int | str:
    fixed = {shape[0] for shape in shapes.values() if shape and isinstance(shape[0], int)}
    if len(fixed) > 1 or 0 in fixed or not all(shapes.values()):
        listed = ", ".join(f"{name} [{', '.join(map(str, x))}]" for name, x in shapes.items())
        raise NetcError(
            f"the inputs have no first axis in common to be the batch: {listed}; "
            "--no-batch takes each whole tensor as one example"
        )
    return fixed.pop() if fixed else next(iter(shapes.values()))[0]
