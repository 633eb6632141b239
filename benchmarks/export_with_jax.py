"""What a JAX user runs to get StableHLO: `export_with_jax.py NET SHAPES.json MODULE.mlir`."""

import json
import sys
from pathlib import Path

import jax
from architectures import NETS
from with_jax import Layers

if __name__ == "__main__":
    net, shapes, module = sys.argv[1:]

    @jax.jit
    def infer(params, state, images):
        return NETS[net](Layers(params, state, training=False), images)

    params, state, (images,) = (
        [jax.ShapeDtypeStruct(shape, "float32") for shape in group]
        for group in json.loads(Path(shapes).read_text())
    )
    Path(module).write_text(jax.export.export(infer)(params, state, images).mlir_module())
