"""Start the workers that a `Runtime` asks for."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from plural_runner.definitions.environment import Runtime
from plural_runner.definitions.root import project_root
from plural_runner.runtime import shipping
from plural_runner.runtime.interface import Program, Workers
from plural_runner.runtime.pool import Pool
from plural_runner.runtime.process import WorkerProcess, worker_environment


def start(
    runtime: Runtime, program: Program, *, secrets: Collection[str], log: Path | None
) -> Workers:
    """*secrets* names variables that no worker may see. Stray output goes to *log*."""
    environment = worker_environment(os.environ, secrets=secrets, passed=runtime.env)
    launch = functools.partial(WorkerProcess, root=project_root(), environment=environment, log=log)
    return Pool(launch, shipping.pack(program))
