"""Random ONNX graphs that move their batch about, fold it into other axes, and often mix it up."""

from math import prod

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OPSET = [helper.make_opsetid("", 21)]


class Builder:
    """Each step adds to a chain of nodes, and keeps its value on one input for the shape."""

    def __init__(self, seed, batch):
        self.rng, self.batch = np.random.default_rng(seed), batch
        self.shape = tuple(
            int(n) for n in self.rng.choice([1, 2, 4, 5, 6], self.rng.integers(1, 4))
        )
        self.values = {"x": self.draw(batch, *self.shape)}
        self.nodes, self.weights, self.last = [], [], "x"

    def draw(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def below(self, n):
        return int(self.rng.integers(n))

    def add(self, op, *operands, **attributes):
        """The last value is the first operand. Others are names, or the values of initializers."""
        names = [self.last]
        for x in operands:
            names.append(x if isinstance(x, str) else f"w{len(self.weights)}")
            if not isinstance(x, str):
                self.values[names[-1]] = np.asarray(x)
                self.weights.append(numpy_helper.from_array(np.asarray(x), names[-1]))
        self.last = f"y{len(self.nodes)}"
        self.nodes.append(node := helper.make_node(op, names, [self.last], **attributes))
        given = {name: self.values[name] for name in names}
        (self.values[self.last],) = ReferenceEvaluator(self.model([node], names)).run(None, given)

    def reshape(self, *sizes):
        """A size that may hold the batch is left open."""
        open_ = next((i for i, n in enumerate(sizes) if n % self.batch == 0), 0)
        self.add("Reshape", [-1 if i == open_ else n for i, n in enumerate(sizes)])

    def step(self):
        shape = self.values[self.last].shape
        rank, below, add, draw = len(shape), self.below, self.add, self.draw
        axis = below(rank)
        before, n, after = shape[:axis], shape[axis], shape[axis + 1 :]
        alike = [name for name, x in self.values.items() if x.shape == shape and x.dtype == "f"]
        other = alike[below(len(alike))]
        match below(24):
            case 0 | 1 | 2:
                add("Transpose", perm=self.rng.permutation(rank).tolist())
            case 3 | 4 if after:
                self.reshape(*before, n * after[0], *after[1:])
            case 5 | 6 if rank < 5:
                part = int(self.rng.choice([k for k in range(1, n + 1) if n % k == 0]))
                self.reshape(*before, part, n // part, *after)
            case 7:
                op = ["ReduceSum", "ReduceMax", "ReduceMean", "ReduceLogSumExp"][below(4)]
                add(op, [axis], keepdims=1 if rank == 1 else below(2))
            case 8:
                add(["Softmax", "LogSoftmax"][below(2)], axis=axis)
            case 9:
                add("Slice", [start := below(n)], [start + 1 + below(n)], [axis], [1 + below(2)])
            case 10:
                add("Slice", [-1], [-(2**40)], [axis], [-1])
            case 11:
                add("Concat", other, axis=axis)
            case 12:
                indices = self.rng.integers(-n, n, [(), (2,), (n,)][max(below(3), rank == 1)])
                add("Gather", indices, axis=axis)
            case 13:
                add("MatMul", draw(*(shape[-3:-2] if below(2) else ()), shape[-1], 2))
            case 14 if rank > 1:
                left = self.last
                add("Transpose", perm=[*range(rank - 2), rank - 1, rank - 2])
                add("MatMul", left)
            case 15:
                add(
                    ["Add", "Mul", "Max"][below(3)], draw(*[[1, k][below(2)] for k in shape[axis:]])
                )
            case 16:
                add(["Sub", "Mul"][below(2)], other)
            case 17:
                pads = [below(2) * (i % rank == axis) for i in range(2 * rank)]
                add("Pad", pads, mode=["constant", "edge"][below(2)])
            case 18:
                add("Tile", [1 + (i == axis) for i in range(rank)])
            case 19:
                add("CumSum", np.int64(axis), reverse=below(2), exclusive=below(2))
            case 20 if rank in (3, 4):
                add("Conv", draw(2, shape[1], *[2] * (rank - 2)), draw(2), auto_pad="SAME_UPPER")
            case 21 if rank < 5:
                add("Unsqueeze", [axis])
                add("Expand", [2, *[1] * (rank - axis)])
            case 22 if rank > 1:
                add("Concat", draw(*before, 1, *after), axis=axis)
            case 23 if n > 1:
                add("LayerNormalization", draw(n, *after), draw(n, *after), axis=axis, epsilon=0.1)
            case _:
                add("Tanh")

    def finish(self):
        """Bring to the front what may be the batch."""
        shape = self.values[self.last].shape
        if axes := [axis for axis, n in enumerate(shape) if n % self.batch == 0]:
            axis = axes[self.below(len(axes))]
            inner = [1, shape[axis] // self.batch][self.below(2)] * prod(shape[axis + 1 :])
            self.add("Reshape", [prod(shape) // self.batch // inner, -1, inner])
            self.add("Transpose", perm=[1, 0, 2])

    def model(self, nodes, inputs, shape=None, weights=()):
        declared = [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape) for x in inputs]
        result = helper.make_tensor_value_info(self.last, TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, "random", declared, [result], weights)
        return helper.make_model(graph, opset_imports=OPSET)


def random_model(seed, batch, symbolic=False):
    """A model made for this batch, and the shape of one example."""
    builder = Builder(seed, batch)
    for _ in range(1 + builder.below(6)):
        builder.step()
    builder.finish()
    shape = ["n" if symbolic else batch, *builder.shape]
    return builder.model(builder.nodes, ["x"], shape, builder.weights), builder.shape
