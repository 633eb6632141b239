"""Checking a node against its op's schema, which gives what a rule may rely on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TypeProto, defs, helper, numpy_helper, shape_inference
from onnx.checker import ValidationError

from ...graph.types import Shape
from . import reading
from .ops import Site
from .terms import Refusal, require
from .values import Known, Value

_READ = 64  # inference reads constants of up to this many cells, which covers every shape

# Attributes that later opsets made inputs, in those inputs' order. Reductions moved `axes`.
_MOVED = {
    "Clip": ("min", "max"), "Pad": ("pads", "value"), "Slice": ("starts", "ends", "axes"),
    "Split": ("split",), "Upsample": ("scales",), "Squeeze": ("axes",), "Unsqueeze": ("axes",),
}  # fmt: skip


@dataclass(frozen=True)
class Inferred:
    dtype: np.dtype[Any]
    shape: Shape | None


def schema_of(node: NodeProto, opsets: reading.Opsets) -> defs.OpSchema | None:
    if reading.domain(node.domain) or not defs.has(node.op_type, opsets.get("", 0)):
        return None
    return defs.get_schema(node.op_type, opsets[""])


def infer(
    node: NodeProto, schema: defs.OpSchema, inputs: Sequence[Value | None]
) -> dict[str, Inferred]:
    """The outputs' types, for a node that is valid."""
    named = {name: x for name, x in zip(node.input, inputs, strict=True) if x}
    data = {
        name: numpy_helper.from_array(x.array)
        for name, x in named.items()
        if isinstance(x, Known) and x.array.size <= _READ
    }
    imports = [helper.make_opsetid("", schema.since_version)]
    try:
        types = {name: _type(x) for name, x in named.items()}
        found = shape_inference.infer_node_outputs(schema, node, types, data, None, imports)
    except (shape_inference.InferenceError, ValidationError, ValueError, RuntimeError) as error:
        raise Refusal(f"it is not valid ONNX: {' '.join(str(error).split())}") from error
    return {
        name: Inferred(reading.dtype(x.tensor_type.elem_type), _shape(x.tensor_type))
        for name, x in found.items()
        if x.tensor_type.elem_type
    }


def _type(x: Value | None) -> TypeProto:
    if not x:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _shape(tensor: TypeProto.Tensor) -> Shape | None:
    if not tensor.HasField("shape") or not all(n.HasField("dim_value") for n in tensor.shape.dim):
        return None
    shape = tuple(n.dim_value for n in tensor.shape.dim)
    require(min(shape, default=0) >= 0, f"its result would have the shape {list(shape)}")
    return shape


def site(
    node: NodeProto, schema: defs.OpSchema, inputs: Sequence[Value | None], first: Inferred
) -> Site:
    attributes = {x.name: reading.attribute(x) for x in node.attribute}
    defaults = {
        name: reading.attribute(x.default_value)
        for name, x in schema.attributes.items()
        if x.default_value.type
    }
    inputs, roles = list(inputs), [x.name for x in schema.inputs]
    for name in _MOVED.get(node.op_type, ("axes",) * node.op_type.startswith("Reduce")):
        if name in schema.attributes:
            defaults.pop(name, None)
            value = attributes.pop(name, None)
            kind = np.float32 if name in ("min", "max", "value", "scales") else np.int64
            inputs.append(None if value is None else Known(np.array(value, kind)))
            roles.append(name)
    outputs = max(i for i, name in enumerate(node.output) if name) + 1
    return Site(
        node.op_type, schema.since_version, defaults | attributes, inputs, roles, outputs,
        first.shape, first.dtype,
    )  # fmt: skip


def definition(
    node: NodeProto, schema: defs.OpSchema, inputs: Sequence[Value | None]
) -> FunctionProto:
    """The function of other ops by which the specification defines this one."""
    untyped: Any = schema
    function = FunctionProto()
    if untyped.has_context_dependent_function:
        types = [_type(x).SerializeToString() for x in inputs]
        body = untyped.get_context_dependent_function_with_opset_version(
            schema.since_version, node.SerializeToString(), types
        )
    else:
        body = untyped.get_function_with_opset_version(max(untyped.function_opset_versions))
    require(function.ParseFromString(body), "ONNX gives no definition for these attributes")
    function.attribute_proto.extend(
        x.default_value for x in schema.attributes.values() if x.default_value.type
    )
    return function


def instantiated(function: FunctionProto, call: NodeProto) -> list[NodeProto]:
    """A function's nodes, with the attributes of one call."""
    given = {x.name: x for x in (*function.attribute_proto, *call.attribute)}
    copy = FunctionProto()
    copy.CopyFrom(function)
    for node in copy.node:
        for x in [x for x in node.attribute if x.ref_attr_name]:
            if x.ref_attr_name in given:
                name = x.name
                x.CopyFrom(given[x.ref_attr_name])
                x.name = name
            else:
                node.attribute.remove(x)
    return list(copy.node)
