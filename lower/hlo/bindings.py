"""jaxlib's MLIR bindings, untyped because their stubs are incomplete."""

import os
from importlib import import_module
from typing import Any

# jax sets this when it is imported. Without it, a jaxlib loaded first logs every start-up step.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

ir: Any = import_module("jaxlib.mlir.ir")
chlo: Any = import_module("jaxlib.mlir.dialects.chlo")
func: Any = import_module("jaxlib.mlir.dialects.func")
stablehlo: Any = import_module("jaxlib.mlir.dialects.stablehlo")


def context() -> Any:
    made, registry = ir.Context(), ir.DialectRegistry()
    import_module("jaxlib.mlir._mlir_libs._jax_mlir_ext").register_dialects(registry)
    made.append_dialect_registry(registry)
    made.load_all_available_dialects()
    stablehlo.register_dialect(made)
    chlo.register_dialect(made)
    made.enable_multithreading(False)
    return made
