"""XLA as a backend: on one of jax's platforms, or on any PJRT plugin."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false

from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jax
import jax.extend.backend
from jaxlib import xla_client

from ..graph.errors import NetcError
from ..graph.graph import Graph
from ..graph.options import DType, Target
from ..semantics.arrays import Array
from . import engine
from .backend import Backend, EngineFailure, Facts, Loaded
from .engine import Device

_LIBRARIES = (".so", ".dylib", ".dll")


@contextmanager
def _trying(action: str) -> Generator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        raise EngineFailure(f"XLA can't {action} the module: {error}") from None


class _Loaded(engine.Executable):
    def __call__(self, *arrays: Array) -> list[Array]:
        with _trying("run"):
            return super().__call__(*arrays)


class Xla(Backend):
    def __init__(self, device: str | None = None) -> None:
        is_path = device is not None and (
            Path(device).name != device or device.endswith(_LIBRARIES)
        )
        self._plugin = Path(device).expanduser().resolve() if device and is_path else None
        self.device: Device = _plugin_device(self._plugin) if self._plugin else _named(device)
        self._tuned = not self._plugin and self.device.platform in ("cpu", "gpu")

    @property
    def facts(self) -> Facts:
        versions = {name: version(name) for name in ("jax", "jaxlib")}
        has_tf32 = float(getattr(self.device, "compute_capability", "0").partition(".")[0]) >= 8
        if self._tuned:
            target = engine.tuned_target(self.device)
            return Facts(engine.describe(self.device), target, has_tf32, versions)
        name = self._plugin.name if self._plugin else self.device.platform
        versions[name] = " ".join(self.device.client.platform_version.split())
        return Facts(
            f"PJRT plugin {name} ({self.device.device_kind})", "portable", has_tf32, versions
        )

    def load(self, text: str) -> Loaded:
        with _trying("compile"):
            return _Loaded(text, self.device, plugin=not self._tuned)

    def model(
        self, graph: Graph, bound: Mapping[str, Array], target: Target | None, dtype: DType
    ) -> Callable[..., list[Array]]:
        if not self._tuned:
            return super().model(graph, bound, target, dtype)
        from .model import Model

        with _trying("run"):
            model = Model(graph, bound, target=target, dtype=dtype, device=self.device)

        def run(*arrays: Array) -> list[Array]:
            with _trying("run"):
                return model(*arrays)

        return run


def _named(name: str | None) -> Device:
    if name is None:
        return engine.default_device()
    try:
        return jax.local_devices(backend=name)[0]
    except RuntimeError:
        known = ", ".join(jax.extend.backend.backends())
        raise NetcError(
            f"there is no device called {name} here: choose {known}, or a PJRT plugin's path"
        ) from None


@cache
def _plugin_device(library: Path) -> Device:
    """A client of our own, since a plugin registered with jax would become the user's default."""
    if not library.is_file():
        raise NetcError(f"there is no PJRT plugin at {library}")
    name = f"netc-{str(library).encode().hex()}"
    try:
        if not xla_client.pjrt_plugin_loaded(name):
            xla_client.load_pjrt_plugin_dynamically(name, str(library))
        if not xla_client.pjrt_plugin_initialized(name):
            xla_client.initialize_pjrt_plugin(name)
        return xla_client.make_c_api_client(name).local_devices()[0]
    except jax.errors.JaxRuntimeError as error:
        raise NetcError(f"can't start {library} as a PJRT plugin: {error}") from None
