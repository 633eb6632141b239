"""How much arithmetic a node stands for."""

from math import prod

from . import primitives as p
from .node import Node
from .types import sizes


def terms(node: Node, batch: int) -> int:
    """How many terms each element of the node sums: 1 for a node that is no sum."""
    examples = batch if node.op.sums_batch and node.operands[0].type.per_example else 1
    match node.op:
        case p.Dot(contracted):
            return examples * prod(sizes(node.operands[0].shape, contracted[0]))
        case p.Conv():
            return prod(node.operands[1].shape[1:])
        case p.ConvInputAdjoint(conv):
            return node.operands[0].shape[0] // conv.groups * conv.window.taps
        case p.ConvKernelAdjoint():
            return examples * prod(node.operands[1].shape[1:])
        case p.Reduce("sum", axes):
            return prod(sizes(node.operands[0].shape, axes))
        case p.Pool("sum", window) | p.PoolAdjoint(window):
            return window.taps
        case p.TakeAdjoint():
            return examples * node.operands[1].type.size
        case _:
            return examples


def is_product(node: Node) -> bool:
    """Whether the node sums products of its two operands, and so is linear in each."""
    return isinstance(node.op, p.Dot | p.Conv | p.ConvInputAdjoint | p.ConvKernelAdjoint)


def multiply_adds(node: Node) -> int:
    """For one example."""
    if isinstance(node.op, p.ConvInputAdjoint):  # as many as the conv that it undoes
        y, kernel = node.operands
        return y.type.size * prod(kernel.shape[1:])
    return node.type.size * terms(node, 1) if is_product(node) else 0
