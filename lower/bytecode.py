"""StableHLO's portable artifacts: bytecode that every later version of StableHLO reads."""

import re
from importlib import import_module

from ..graph.errors import NetcError
from .hlo.bindings import context, stablehlo

DEFAULT_VERSION = "1.1.0"
"""The oldest that has all of netc's ops: it brought batching dimensions to gather and scatter."""


def portable_artifact(text: str, version: str = DEFAULT_VERSION) -> bytes:
    oldest, newest = DEFAULT_VERSION, stablehlo.get_current_version()
    well_formed = re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}", version)
    if not well_formed or not _numbers(oldest) <= _numbers(version) <= _numbers(newest):
        raise NetcError(f"netc writes StableHLO versions from {oldest} to {newest}, not {version}")
    # jax's serialiser spells chlo.erf in standard ops, as a composite. That becomes a plain call,
    # since a consumer can't refine the dynamic batch of a composite.
    expanded = import_module("jax.extend.mlir").serialize_portable_artifact(text, newest)
    stablehlo.register_stablehlo_passes()
    with context() as ours:
        module = stablehlo.deserialize_portable_artifact(ours, expanded)
        passes = "builtin.module(func.func(stablehlo-legalize-composite-to-call))"
        import_module("jaxlib.mlir.passmanager").PassManager.parse(passes).run(module.operation)
        return stablehlo.serialize_portable_artifact(module, version)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
