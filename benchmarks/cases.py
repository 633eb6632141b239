"""What is measured: each case's net, its data, and who runs it."""

from dataclasses import dataclass

import numpy as np

RATE = 0.01


@dataclass(frozen=True)
class Case:
    net: str
    work: str
    """`infer`, `step` (SGD on the mean cross-entropy), or in float64 `denote` or `denote-grad`."""
    batch: int

    @property
    def name(self):
        return f"{self.net}-{self.work}-{self.batch}"

    @property
    def tolerance(self):
        """How far a peer's result may lie from netc's, relative to its norm.

        This only shows that all do the same work: `netc verify` is the judge of rounding. In a
        float32 step a few ReLUs fall the other way, which moves a deep net's gradient by percents.
        """
        return {"infer": 1e-4, "step": 0.05}.get(self.work, 1e-9)

    def contenders(self, gpu):
        if self.work.startswith("denote"):
            return ["netc", "torch"]
        return ["netc", "module", "jax", "torch"] + ["onnxruntime"] * (
            self.work == "infer" and not gpu
        )


STEPS = [Case("cifar8", "step", 128), Case("mobilenetv2", "step", 8)]
CPU_CASES = [
    Case("mobilenetv2", "infer", 1),
    Case("mobilenetv2", "infer", 32),
    Case("cifar8", "infer", 128),
    *STEPS,
    Case("mobilenetv2", "denote", 1),
    Case("cifar8", "denote-grad", 128),
]
GPU_CASES = [*(Case("mobilenetv2", "infer", batch) for batch in (1, 32, 256)), *STEPS]


@dataclass(frozen=True)
class Data:
    params: dict
    state: dict
    images: np.ndarray
    targets: np.ndarray


def draw(case):
    """Weights that keep every layer alive: subnormal activations would slow some peers down."""
    import netc

    net, rng = netc.load(case.net), np.random.default_rng(0)
    weights = {"param": {}, "state": {}}
    for declared in net.weights:
        shape = declared.type.shape
        if len(shape) > 1:
            fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            value = rng.normal(0, np.sqrt(2 / fan_in), shape)
        else:  # near its initial value: 0 for a bias, shift or mean, and 1 for a scale or variance
            value = rng.uniform(-0.1, 0.1, shape)
        weights[declared.role][declared.name] = value
    for name, initial in net.init(seed=0).items():
        for group in weights.values():
            if name in group:
                group[name] = (group[name] + np.all(initial == 1)).astype(np.float32)
    (image,) = net.graph().taking("input")
    images = rng.standard_normal((case.batch, *image.type.shape), np.float32)
    targets = np.eye(10, dtype=np.float32)[rng.integers(10, size=case.batch)]
    return Data(weights["param"], weights["state"], images, targets)


@dataclass(frozen=True)
class Entry:
    """A contender, ready to be timed."""

    answer: list
    """The logits, the gradients, or the params after one step, in netc's layouts."""
    runs: dict
    """By label, a call that returns when the work is done."""
    version: str
