"""What is measured: each case's net, its data, and who runs it."""

import pickle
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from architectures import BUNDLED

RATE = 0.01
CONSTS = {"gpt2": {"drop": 0}}
"""No two contenders would drop the same cells."""
VARIANTS = {
    "mobilenetv2_narrow": ("mobilenetv2", {"width = 1.0": "width = 0.75", "224;": "160;"}),
    "mobilenetv2_5x5": ("mobilenetv2", {"t * c, 3,": "t * c, 5,"}),
    "efficientnet_b0_160": ("efficientnet_b0", {"224;": "160;"}),
    "resnet18_160": ("resnet18", {"224;": "160;"}),
    "unet_wide": ("unet", {"[16, 32, 64]": "[24, 48, 96]", "128;": "96;"}),
}
"""Nets that no rule was tuned on: a bundled net, and the changes to its source."""


@dataclass(frozen=True)
class Case:
    net: str
    work: str
    """`infer`, `step` (SGD on the mean cross-entropy), in float64 `denote` or `denote-grad`, or a
    whole process that does `compile` or `check`."""
    batch: int
    dtype: str = "f32"

    @property
    def name(self):
        return f"{self.net}-{self.work}-{self.batch}"

    @property
    def tolerance(self):
        """How far a peer's result may lie from netc's, relative to its norm.

        This only shows that all do the same work: `netc verify` is the judge of rounding. In a
        float32 step a few ReLUs fall the other way, which moves a deep net's gradient by percents.
        """
        if self.dtype == "bf16":
            return {"infer": 0.1, "step": 0.3}[self.work]
        return {"infer": 1e-4, "compile": 1e-4, "step": 0.05}.get(self.work, 1e-9)

    def contenders(self, gpu):
        match self.work:
            case "denote" | "denote-grad":
                return ["netc", "torch"]
            case "compile":
                return ["netc compile", "jax.export"]
            case "check":
                return ["netc check"]
        names = ["netc", "module", "jax", "torch"]
        if self.net in VARIANTS and self.work == "infer":
            return names + ["onnxruntime", "netc imported"] * (self.dtype == "f32")
        if not gpu and self.work == "infer":
            names += ["onnxruntime"] * (self.dtype == "f32") + ["netc run"]
        elif not gpu and self.net in ("cifar8", "mobilenetv2") and self.dtype == "f32":
            names.append("netc train")
        return names

    def load(self):
        import netc

        if self.net not in VARIANTS:
            return netc.load(self.net, **CONSTS.get(self.net, {}))
        bundled, changes = VARIANTS[self.net]
        text = files("netc.nets").joinpath(f"{bundled}.net").read_text(encoding="utf-8")
        for old, new in changes.items():
            assert text.count(old) == 1, f"{bundled} no longer has {old}"
            text = text.replace(old, new)
        return netc.loads(text)


def _cases(net):
    batches, step = ((1, 8, 32, 128), 128) if net == "cifar8" else ((1, 8, 32), 8)
    return [*(Case(net, "infer", batch) for batch in batches), Case(net, "step", step)]


CPU_CASES = [
    *(case for net in BUNDLED for case in _cases(net)),
    *(Case(net, work, 5) for net in VARIANTS for work in ("infer", "step")),
    Case("mobilenetv2", "denote", 1),
    Case("cifar8", "denote-grad", 128),
    Case("mobilenetv2", "compile", 1),
    Case("mobilenetv2", "check", 1),
]
GPU_CASES = [
    *(Case("mobilenetv2", "infer", batch) for batch in (1, 32, 256)),
    Case("cifar8", "step", 128),
    Case("mobilenetv2", "step", 8),
]
COMPILED_BY_DEFAULT = {
    *(f"mobilenetv2-infer-{batch}" for batch in (1, 32, 256)),
    "cifar8-infer-128",
    "cifar8-step-128",
}
"""torch.compile takes up to minutes to start, so it joins the other cases only when asked."""


@dataclass(frozen=True)
class Data:
    params: dict
    state: dict
    inputs: np.ndarray
    targets: np.ndarray
    """A probability for each class, or a class for each token or pixel."""
    folder: Path
    """The case's own, for files."""

    @staticmethod
    def read(folder):
        return Data(*pickle.loads((folder / "data.pickle").read_bytes()), folder)


def draw(case, folder):
    """Write the case's data, and return how many multiply-adds its work is, done directly.

    The weights keep every layer alive: subnormal activations would slow some peers down.
    """
    from netc.graph.cost import multiply_adds

    net, rng = case.load(), np.random.default_rng(0)
    weights = {"param": {}, "state": {}}
    for declared, initial in zip(net.weights, net.init(seed=0).values(), strict=True):
        shape = initial.shape
        if len(shape) > 1:
            fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            value = rng.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / fan_in))
        else:  # near its initial value: 0 for a bias, shift or mean, and 1 for a scale or variance
            value = initial + rng.uniform(-0.1, 0.1, shape).astype(np.float32)
        weights[declared.role][declared.name] = value

    def examples(argument):
        shape, kind = argument.type.batched(case.batch), argument.type.kind
        if hasattr(kind, "size"):
            return rng.integers(kind.size, size=shape, dtype=np.int32)
        if argument.role == "target":
            return np.eye(shape[1], dtype=np.float32)[rng.integers(shape[1], size=case.batch)]
        return rng.standard_normal(shape, np.float32)

    gradient = net.graph("grad")
    arrays = *weights.values(), *map(examples, gradient.taking("input", "target"))
    (folder / "data.pickle").write_bytes(pickle.dumps(arrays, pickle.HIGHEST_PROTOCOL))
    graph = gradient if case.work in ("step", "denote-grad") else net.graph()
    return case.batch * sum(map(multiply_adds, graph.nodes))


@dataclass(frozen=True)
class Entry:
    """A contender, ready to be timed."""

    answer: list
    """The logits, the gradients, or the params after one step, in netc's layouts."""
    runs: dict
    """By label, a call that returns when the work is done."""
    version: str
