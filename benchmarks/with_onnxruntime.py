"""ONNX Runtime on the CPU, with all of its graph optimisations."""

import os

import numpy as np
import onnxruntime
from architectures import EPSILON, NETS
from cases import Entry
from onnx import TensorProto, helper, numpy_helper


class Layers:
    """Each layer appends nodes, and returns the name of its result."""

    def __init__(self, data):
        self.params, self.state, self.nodes = iter(data.params), iter(data.state), []
        self.constants, self.shape = data.params | data.state, data.inputs.shape

    def constant(self, value, dtype=np.int64):
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.array(value, dtype)
        return name

    def node(self, op, *inputs, **attributes):
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def conv(self, x, stride=1, padding=(0, 0), groups=1, bias=True):
        weights = [next(self.params) for _ in range(1 + bias)]
        pads = [padding[0]] * 2 + [padding[1]] * 2
        return self.node("Conv", x, *weights, strides=[stride] * 2, pads=pads, group=groups)

    def batch_norm(self, x):
        weights = next(self.params), next(self.params), next(self.state), next(self.state)
        return self.node("BatchNormalization", x, *weights, epsilon=EPSILON)

    def conv_transposed(self, x):
        return self.node("ConvTranspose", x, next(self.params), next(self.params), strides=[2, 2])

    def layer_norm(self, x, epsilon):
        affine = next(self.params), next(self.params)
        return self.node("LayerNormalization", x, *affine, epsilon=epsilon)

    def channel_norm(self, x, epsilon):
        return self.permute(self.layer_norm(self.permute(x, 0, 2, 3, 1), epsilon), 0, 3, 1, 2)

    def dense(self, x):
        return self.add(self.node("MatMul", x, next(self.params)), next(self.params))

    def attend(self, query, key, value, heads, causal):
        """ONNX Runtime's own fused op, which its transformer optimiser would put here."""
        attributes = {"num_heads": heads, "unidirectional": int(causal), "domain": "com.microsoft"}
        return self.node("MultiHeadAttention", query, key, value, **attributes)

    def tokens(self, x):
        x = self.permute(self.node("Reshape", x, self.constant([0, 0, -1])), 0, 2, 1)
        first = self.node("Expand", next(self.params), self.constant([self.shape[0], 1, 1]))
        return self.add(self.node("Concat", first, x, axis=1), next(self.params))

    def embed(self, tokens):
        positions, table = next(self.params), next(self.params)
        known = self.constant(self.constants[positions][: self.shape[1]], np.float32)
        return self.add(self.node("Gather", table, tokens), known), table

    def unembed(self, x, table):
        return self.node("MatMul", x, self.constant(self.constants[table].T, np.float32))

    def max_pool(self, x, size, padding):
        return self.node("MaxPool", x, kernel_shape=[size] * 2, strides=[2, 2], pads=[padding] * 4)

    def permute(self, x, *order):
        return self.node("Transpose", x, perm=order)

    def first(self, x):
        return self.node("Gather", x, self.constant(0), axis=1)

    def concat(self, x, y):
        return self.node("Concat", x, y, axis=1)

    def gate(self, x, gates):
        return self.node("Mul", x, self.node("Unsqueeze", gates, self.constant([-2, -1])))

    def gain(self, x):
        return self.gate(x, next(self.params))

    def gelu(self, x, approximation):
        return self.node("Gelu", x, approximate=approximation)

    def silu(self, x):
        return self.node("Mul", x, self.sigmoid(x))

    def sigmoid(self, x):
        return self.node("Sigmoid", x)

    def mean(self, x):
        return self.flatten(self.node("GlobalAveragePool", x))

    def flatten(self, x):
        return self.node("Flatten", x)

    def add(self, x, y):
        return self.node("Add", x, y)

    def relu(self, x):
        return self.node("Relu", x)

    def relu6(self, x):
        return self.node("Clip", x, self.constant(0, np.float32), self.constant(6, np.float32))


def model_of(case, data):
    layers = Layers(data)
    logits = NETS[case.net](layers, "inputs")
    read = {name for node in layers.nodes for name in node.input}
    kind = helper.np_dtype_to_tensor_dtype(data.inputs.dtype)
    graph = helper.make_graph(
        layers.nodes,
        case.net,
        [helper.make_tensor_value_info("inputs", kind, data.inputs.shape)],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x, name) for name, x in layers.constants.items() if name in read],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def entry(case, data, gpu):
    model = model_of(case, data)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run():
        return session.run(None, {"inputs": data.inputs})

    return Entry(run(), {"ONNX Runtime": run}, f"onnxruntime {onnxruntime.__version__}")
