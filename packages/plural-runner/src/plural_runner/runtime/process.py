"""Start a worker process on this machine, without the Job's keys."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from plural.protocol.signing import KEY_PREFIX

_KEY_NAME = re.compile(r"PLURAL_.*KEY|.*(SIGNING|API)_?KEY", re.IGNORECASE)


def worker_environment(
    environment: Mapping[str, str], *, secrets: Collection[str], passed: Collection[str]
) -> dict[str, str]:
    """Leave out the Agents' *secrets* and anything else that looks like a signing or API key."""

    def is_key(name: str, value: str) -> bool:
        return bool(_KEY_NAME.fullmatch(name)) or value.lstrip().startswith(KEY_PREFIX)

    return {
        name: value
        for name, value in environment.items()
        if name not in secrets and (name in passed or not is_key(name, value))
    }


class WorkerProcess:
    """It leads a process group, so that what an App starts ends with it."""

    def __init__(self, *, root: Path, environment: Mapping[str, str], log: Path | None) -> None:
        self.socket, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        passed = (theirs.fileno(), lifeline)
        module = "plural_runner.runtime.worker"
        try:
            with theirs, Path(log or os.devnull).open("ab") as output:
                self._process = subprocess.Popen(
                    # -P: a project's own file must not stand in for a library at start-up.
                    [sys.executable, "-P", "-u", "-m", module, *map(str, passed)],
                    cwd=root,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=passed,
                    start_new_session=True,
                )
        finally:
            os.close(lifeline)

    def end(self) -> str:
        """Kill the process if it still runs, and say how it ended. Call this once."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        code = self._process.wait()
        os.close(self._lifeline)
        if code >= 0:
            return f"the worker process exited with code {code}"
        return f"the worker process was killed by signal {-code} ({signal.strsignal(-code)})"
