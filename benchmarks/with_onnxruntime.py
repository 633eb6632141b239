"""ONNX Runtime on the CPU, with all of its graph optimisations."""

import os

import numpy as np
import onnxruntime
from architectures import EPSILON, NETS
from cases import Entry
from onnx import TensorProto, helper, numpy_helper


class Layers:
    """Each layer appends nodes, and returns the name of its result."""

    def __init__(self, params, state):
        self.params, self.state, self.nodes = iter(params), iter(state), []

    def node(self, op, *inputs, **attributes):
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def conv(self, x, stride, padding, groups, bias):
        weights = [next(self.params) for _ in range(1 + bias)]
        pads = [padding[0]] * 2 + [padding[1]] * 2
        return self.node("Conv", x, *weights, strides=[stride] * 2, pads=pads, group=groups)

    def batch_norm(self, x):
        weights = next(self.params), next(self.params), next(self.state), next(self.state)
        return self.node("BatchNormalization", x, *weights, epsilon=EPSILON)

    def dense(self, x):
        return self.node("Gemm", x, next(self.params), next(self.params))

    def max_pool(self, x):
        return self.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])

    def mean(self, x):
        return self.flatten(self.node("GlobalAveragePool", x))

    def flatten(self, x):
        return self.node("Flatten", x)

    def add(self, x, y):
        return self.node("Add", x, y)

    def relu(self, x):
        return self.node("Relu", x)

    def relu6(self, x):
        return self.node("Clip", x, "zero", "six")


def entry(case, data, gpu):
    layers = Layers(data.params, data.state)
    logits = NETS[case.net](layers, "images")
    constants = data.params | data.state | {"zero": np.float32(0), "six": np.float32(6)}
    read = {name for node in layers.nodes for name in node.input}
    graph = helper.make_graph(
        layers.nodes,
        case.net,
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, data.images.shape)],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, data.targets.shape)],
        [numpy_helper.from_array(np.asarray(x), k) for k, x in constants.items() if k in read],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run():
        return session.run(None, {"images": data.images})

    return Entry(run(), {"ONNX Runtime": run}, f"onnxruntime {onnxruntime.__version__}")
