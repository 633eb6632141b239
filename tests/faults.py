"""Faults to put between a graph and its code, where only the compiled side gets them."""

from dataclasses import replace

from netc.graph import build as b
from netc.graph import primitives as p
from netc.graph.graph import rewrite
from netc.lower import lower
from netc.runtime.backend import backend
from netc.verify import subjects
from netc.verify.subjects import module_subject


def once(matches, change):
    """Rewrite the first node that matches."""

    def fault(graph):
        victim = next(node for node in graph.nodes if matches(node))
        return rewrite(graph, lambda node, old: change(node) if old is victim else None)

    return fault


def _padded_at_the_start(node):
    window = node.op.window
    padding = tuple(pair[::-1] for pair in window.padding)
    return replace(node.op, window=replace(window, padding=padding))(*node.operands)


padding_phase = once(
    lambda node: isinstance(node.op, p.Conv) and node.op.window.padding[0] == (0, 1),
    _padded_at_the_start,
)
stem_epsilon = once(
    lambda node: b.filled_with(node) == 1e-5, lambda node: b.constant(2e-5, node.shape)
)
dropped_residual = once(
    lambda node: node.op == p.Binary("add") and all(x.type.per_example for x in node.operands),
    lambda node: node.operands[1],
)
missing_ceiling = once(
    lambda node: node.op == p.Binary("minimum") and node.origin.path.startswith("relu6_1"),
    lambda node: node.operands[1],
)


def break_lowering(monkeypatch, fault):
    """Make `verify` lower the faulty graph in place of the true one."""
    monkeypatch.setattr(subjects, "lower", lambda graph, **options: lower(fault(graph), **options))


def scaled_gradients(graph, text, device, names, factor=1.001):
    """For each name, the module's results as if that param's step were off by a factor."""
    honest = module_subject(graph, text, "portable", backend("xla", device))
    cache = []

    def faulty(name):
        index = next(i for i, result in enumerate(graph.results) if result.name == name)

        def run(arguments):
            cache[:] = cache or honest.run(arguments)
            results = list(cache)
            start = arguments[name] if graph.results[index].role == "param" else 0
            results[index] = (start + factor * (results[index].astype(float) - start)).astype("f4")
            return results

        return replace(honest, path=name, run=run, code=None)

    return [honest, *map(faulty, names)]
