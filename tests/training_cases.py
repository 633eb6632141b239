"""The cases on which training is compared with PyTorch. Both sides take them from here."""

import numpy as np
from published import case

SMOOTH_NET = """
net smooth(x: [5]) -> [3] {
    x |> dense(7) as hidden |> tanh |> dense(3) as out
}
loss(logits) against (label: index<3>) { cross_entropy(logits, label, smoothing = 0.1) }
"""
OPTIMIZERS = {
    "sgd": {"method": "sgd", "lr": 0.3},
    "sgd, decay, clip": {"method": "sgd", "lr": 0.3, "weight_decay": 0.05, "clip": 0.9},
    "momentum": {"method": "momentum", "lr": 0.1},
    "nesterov, decay, clip": {
        "method": "momentum",
        "lr": 0.1,
        "momentum": 0.8,
        "nesterov": True,
        "weight_decay": 0.05,
        "clip": 0.9,
    },
    "adamw": {"method": "adamw", "lr": 0.05},
    "adamw, decay, clip": {"method": "adamw", "lr": 0.05, "weight_decay": 0.1, "clip": 0.9},
}


def smooth_case():
    """The params in order, and ten batches."""
    stream = np.random.RandomState(0)
    params = [stream.standard_normal(shape) / 2 for shape in [(5, 7), (7,), (7, 3), (3,)]]
    return params, [(stream.standard_normal((6, 5)), stream.randint(3, size=6)) for _ in range(10)]


def mobilenet_case():
    """Images, params, statistics and class probabilities, in float64."""
    images, *weights = (x.astype(np.float64) for x in case("mobilenetv2_10")[1])
    return images, weights[:158], weights[158:], np.identity(10)[[3, 8]]


def sketch(array):
    """The norm, and three random projections: each moves by about the norm of any error."""
    cells = np.ravel(array)
    directions = np.random.RandomState(len(cells)).standard_normal((3, len(cells)))
    return [float(np.linalg.norm(cells)), *(directions @ cells).tolist()]
