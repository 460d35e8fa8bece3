"""Join a running Ray cluster, and keep a pool of workers on it."""

import asyncio
import logging
import os
import random
import socket
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from plural.protocol.errors import InputError
from plural.protocol.limits import MIB
from plural_runner.definitions.environment import Runtime
from plural_runner.definitions.root import project_root
from plural_runner.runtime.cluster import bundle
from plural_runner.runtime.cluster.node import Relay
from plural_runner.runtime.interface import Program, RuntimeFaultError
from plural_runner.runtime.pool import Pool
from plural_runner.runtime.process import Listener, Process

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError:
    raise InputError(
        'This Job runs on Ray, which isn\'t installed. Run: pip install "ray>=2.61"'
    ) from None

from plural_runner.runtime.cluster.remote import RemoteProcess

_CONNECT_SECONDS = 10


class Cluster(Pool):
    _gathering_seconds = 0
    # Ray has one connection for each process. Those who share it, if we made it, and its address.
    _sharing: ClassVar[dict["Cluster", str | None]] = {}

    def __init__(
        self,
        runtime: Runtime,
        program: Program,
        passed: dict[str, str],
        *,
        secrets: Collection[str],
        log: Path | None,
    ) -> None:
        try:
            project, load = bundle.pack(program, project_root())
        except OSError as error:
            raise InputError(
                f"The project can't be sent to the Ray cluster: {error}. "
                "Make that readable, or move it out of the project."
            ) from None
        self._needs = {"CPU": runtime.cpus or 1, "memory": (runtime.memory_mb or 0) * MIB}
        self._join_cluster(runtime.address)
        try:
            self._start_with = ray.put(project), passed, list(secrets), runtime.memory_mb
            self._relay: Any = ray.remote(Relay)
            super().__init__(self._launch_actor, load, size=sum(self._room().values()), log=log)
        except (InputError, RuntimeFaultError) as fault:
            self._leave_cluster()
            raise InputError(str(fault)) from None

    async def stop(self) -> None:
        await super().stop()
        await asyncio.to_thread(self._leave_cluster)

    def _join_cluster(self, address: str | None) -> None:
        if others := {other for other in self._sharing.values() if other != address}:
            raise InputError(
                f"A Job can use one Ray cluster, not both {others.pop() or 'the default'} and "
                f"{address or 'the default'}. Give its Runtimes the same address."
            )
        if self._sharing or not ray.is_initialized():
            if not self._sharing:
                _connect(address or os.environ.get("RAY_ADDRESS") or "auto")
            self._sharing[self] = address

    def _leave_cluster(self) -> None:
        if self in self._sharing:
            del self._sharing[self]
            if not self._sharing:
                ray.shutdown()

    def _room(self) -> dict[str, int]:
        """Return how many workers each living node could hold, if it could hold any."""
        needs = {name: amount for name, amount in self._needs.items() if amount}
        room = {
            node["NodeID"]: int(min(node["Resources"].get(n, 0) / needs[n] for n in needs))
            for node in ray.nodes()
            if node["Alive"]
        }
        if not any(room.values()):
            memory = f" and {needs['memory'] // MIB:,} MB" if "memory" in needs else ""
            raise RuntimeFaultError(
                f"No node of the Ray cluster has {needs['CPU']:g} CPU{memory} for a worker. "
                "Add a node, or lower the Runtime's cpus or memory_mb."
            )
        return {node: count for node, count in room.items() if count}

    def _launch_actor(self, listener: Listener, *, alone: bool) -> Process:
        nodes = list(self._room())
        options: dict[str, Any] = {
            "num_cpus": self._needs["CPU"],
            "memory": self._needs["memory"] or None,
            "scheduling_strategy": "SPREAD",
        }
        if alone:
            # It reserves nothing, or it would wait for ever behind the pool that fills the cluster.
            place = NodeAffinitySchedulingStrategy(random.choice(nodes), soft=True)
            options = {"num_cpus": 0, "scheduling_strategy": place}
        actor = self._relay.options(**options).remote()
        return RemoteProcess(listener, actor, actor.start.remote(*self._start_with), self._room)


def _connect(address: str) -> None:
    """Never start a cluster: a mistyped address must not run the Job on this machine."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address != "auto":
            # Ray itself keeps trying for many minutes.
            host, _, port = address.rpartition("://")[2].rpartition(":")
            if not (host and port.isdecimal()):
                raise ValueError("that isn't HOST:PORT")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise InputError(
            f'Can\'t join the Ray cluster at "{address}": {error}\n'
            "Start one with `ray start --head`, and run the Job on one of its nodes."
        ) from None
