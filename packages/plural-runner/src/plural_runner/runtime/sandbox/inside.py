"""The first thing to run in a sandbox: `python -m … USER MEMORY_BYTES PROCESSES SOCKET`."""

import os
import resource
import sys

from plural_runner.runtime import keeper
from plural_runner.runtime.worker.serve import main


def confine(user: int, memory_bytes: int, processes: int) -> None:
    limits = {
        resource.RLIMIT_DATA: memory_bytes,
        resource.RLIMIT_FSIZE: memory_bytes,
        resource.RLIMIT_NPROC: processes,
        resource.RLIMIT_NOFILE: 1024,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        limit = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
        resource.setrlimit(kind, (limit, limit))
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    # So that a command which the App runs can't read or rewrite the App's memory.
    keeper.set_process_option(keeper.DUMPABLE, 0)
    os.environ.pop("PYTHONPATH", None)


if __name__ == "__main__":
    confine(*map(int, sys.argv[1:4]))
    main()
