"""Several hosts, through jax.distributed.

When a peer dies, jax's runtime aborts the process, and nothing can catch that. So each host's
worker lives in a child process, and the loop that outlives it says what happened.
"""

# jax has no public way to choose the interface on which its CPU collectives listen.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false, reportPrivateUsage=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportAttributeAccessIssue=false, reportUnknownLambdaType=false

import socket
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.extend.backend
from jax._src import distributed, xla_bridge
from jaxlib import _jax

from ..dsl import Source
from ..graph.errors import NetcError
from ..runtime.child import Child, Crash
from ..runtime.engine import Array
from ..runtime.xla import Xla
from .settings import Cluster
from .worker import Job, Worker, first_devices

PATIENCE = 300
"""The seconds that a process waits for the others to start."""


class Remote:
    """Has the methods of a `Worker`, which a child process runs."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self._child = Child()
        source = job.source  # without the graphs that it remembers, which are too deep to pickle
        bare = Source(source.module, source.net, source.loss, source.overrides, source.texts)
        try:
            self._child.call(_join, replace(job, source=bare), cluster)
        except (Crash, jax.errors.JaxRuntimeError) as error:
            self.close()
            raise NetcError(
                f"{cluster.processes} processes couldn't meet at {cluster.coordinator}: {error}"
            ) from None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._child.call(_serve, method, arguments)
        except Crash as error:
            raise NetcError(
                "another process of this run has ended or can't be reached, or this one's worker "
                "has. The last checkpoint is whole: start all of them again with --resume\n"
                f"  the worker {str(error).splitlines()[0][:200]}"
            ) from None

    def close(self) -> None:
        self._child.close()


class _Member(Worker):
    def gather(self, vector: Array) -> Array:
        return self._team.gather(vector)

    def leave(self) -> None:
        jax.distributed.shutdown()


_member: list[_Member] = []


def _join(job: Job, cluster: Cluster) -> None:
    """Nothing is probed for, and nothing listens but on the way to the coordinator."""
    interface = _address_towards(cluster)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.config.update("jax_num_cpu_devices", job.devices)
    jax.distributed.initialize(
        cluster.coordinator,
        cluster.processes,
        cluster.process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=cluster.coordinator,
        initialization_timeout=PATIENCE,
    )
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, interface)
    jax.extend.backend.register_backend_factory(
        "cpu", lambda: xla_bridge.make_cpu_client(collectives), fail_quietly=False
    )
    everywhere = jax.devices(Xla(job.device).device.platform)
    shares = [[x for x in everywhere if x.process_index == n] for n in range(cluster.processes)]
    _member.append(_Member(job, [x for each in shares for x in first_devices(each, job.devices)]))


def _address_towards(cluster: Cluster) -> str:
    """This host's address on its route to the coordinator. Connecting over UDP sends nothing."""
    try:
        family, kind, *_, address = socket.getaddrinfo(*cluster.address, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as route:
            route.connect(address)
            return route.getsockname()[0]
    except OSError as error:
        raise NetcError(f"can't reach {cluster.coordinator}: {error.strerror}") from None


def _serve(method: str, arguments: tuple[object, ...]) -> Any:
    try:
        return getattr(_member[0], method)(*arguments)
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # as a failed collective is raised
        raise Crash(f"failed: {error}") from None
