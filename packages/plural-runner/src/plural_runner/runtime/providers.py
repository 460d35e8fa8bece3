"""Start the workers that a `Runtime` asks for."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from attrs import evolve

from plural_runner.definitions.environment import Runtime
from plural_runner.definitions.root import project_root
from plural_runner.runtime import shipping
from plural_runner.runtime.interface import Program, Workers
from plural_runner.runtime.pool import Pool
from plural_runner.runtime.process import Listener, LocalProcess, worker_environment

_MOST_WORKERS = 8


def start(
    runtime: Runtime,
    program: Program,
    *,
    secrets: Collection[str],
    log: Path | None,
    override: Runtime | None = None,
) -> Workers:
    """*secrets* names variables that no worker may see. Stray output goes to *log*.

    *override* moves a Runtime to another provider or cluster, but never out of a sandbox.
    """
    if override and runtime.provider != "sandbox":
        runtime = evolve(
            override,
            env=runtime.env + override.env,
            memory_mb=override.memory_mb or runtime.memory_mb,
            cpus=override.cpus or runtime.cpus,
            address=override.address or runtime.address,
        )
    environment = worker_environment(os.environ, secrets=secrets, passed=runtime.env)
    named = {name: environment[name] for name in runtime.env if name in environment}
    if runtime.provider == "ray":
        from plural_runner.runtime.cluster.workers import Cluster

        return Cluster(runtime, program, named, secrets=secrets, log=log)
    if runtime.provider == "sandbox":
        from plural_runner.runtime.sandbox.workers import Sandboxes

        # What a script has added to an App's table travels into the sandbox with it.
        modules = {name: table for name, table in program.plug_ins.items() if name != "__main__"}
        checks = Program([], program.checks, plug_ins=modules)
        verifiers = functools.partial(_local, checks, environment, runtime.memory_mb, log)
        return Sandboxes(runtime, program, named, verifiers)
    return _local(program, environment, runtime.memory_mb, log)


def _local(
    program: Program, environment: dict[str, str], memory_mb: int | None, log: Path | None
) -> Pool:
    root = project_root()

    def launch(listener: Listener, *, alone: bool) -> LocalProcess:
        return LocalProcess(listener, root=root, environment=environment, memory_mb=memory_mb)

    size = min(os.cpu_count() or 1, _MOST_WORKERS)
    return Pool(launch, shipping.pack(program), size=size, log=log)
