"""The published figures in reference/, and the arguments that they were computed from."""

import json
from functools import cache
from pathlib import Path

import numpy as np


@cache
def case(name):
    """The file's figures, and its arguments in order."""
    figures = json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())
    stream = np.random.RandomState(figures["seed"])
    normal = stream.standard_normal
    draws = {
        "image": lambda shape: normal(shape) + normal((shape[0], shape[1], 1, 1)),
        "conv": lambda shape: normal(shape) * np.sqrt(2 / np.prod(shape[1:])),
        "dense": lambda shape: normal(shape) * np.sqrt(1 / shape[0]),
        "onehot": lambda shape: np.identity(shape[1])[stream.randint(shape[1], size=shape[0])],
        **dict.fromkeys(("bias", "mean"), lambda shape: 0.1 * normal(shape)),
        **dict.fromkeys(("scale", "variance"), lambda shape: stream.uniform(0.5, 1.5, shape)),
    }
    return figures, [np.float32(draws[role](shape)) for _, role, shape in figures["signature"]]


def named(declared, arrays):
    return {x.name: array for x, array in zip(declared, arrays, strict=True)}


def fingerprint(array):
    cells = np.ravel(array).astype(np.float64)
    return [float(np.sqrt(cells @ cells)), float(np.cos(np.arange(len(cells))) @ cells)]
