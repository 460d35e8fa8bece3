"""Run each side of a row in turn, in a fresh process and folder, against its own warm server."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks import environments
from tests.benchmarks.workloads.common import FIGURES_FILE, cpu_of
from tests.support.processes import free_port, listening


class UnmeasuredError(Exception):
    """A side couldn't run, or its results were wrong."""


@dataclass(frozen=True)
class Command:
    """A program of *peer*'s environment, or of Plural's, and its arguments."""

    words: tuple[str, ...]
    peer: str | None = None

    def resolved(self):
        try:
            return [str(environments.programs(self.peer) / self.words[0]), *self.words[1:]]
        except subprocess.CalledProcessError as error:
            raise UnmeasuredError(f"{self.peer} couldn't be installed.") from error


@dataclass(frozen=True)
class Side:
    """One contestant. Its server finds its port in `PORT`, and its command the address in `URL`.

    The figures are those of the whole process, unless it leaves its own in `FIGURES_FILE`.
    """

    name: str
    command: Command
    server: Command | None = None
    trials: int = 0
    # Called with the run's folder and the server's address, outside the timing.
    before: Callable[[Path, str], None] = lambda folder, url: None
    after: Callable[[Path], None] = lambda folder: None

    @property
    def peer(self):
        return self.command.peer


def interleaved(sides, runs, under):
    """Return the figures of each run, by side. Taking turns spreads the machine's moods evenly."""
    with contextlib.ExitStack() as stack:
        commands = [[*under, *side.command.resolved()] for side in sides]
        servers = {
            server: stack.enter_context(serving(server))
            for server in dict.fromkeys(side.server for side in sides)
        }
        figures = {side.name: [] for side in sides}
        for _ in range(runs):
            for side, command in zip(sides, commands, strict=True):
                figures[side.name].append(_run(side, command, *servers[side.server]))
        return figures


@contextlib.contextmanager
def serving(server):
    if server is None:
        yield "", None
        return
    port = free_port()
    with (
        _scratch() as (folder, env),
        listening(server.resolved(), port, cwd=folder, env={**env, "PORT": str(port)}) as process,
    ):
        yield f"http://127.0.0.1:{port}", process.pid


@contextlib.contextmanager
def _scratch():
    with tempfile.TemporaryDirectory() as folder:
        homes = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
        yield Path(folder), {**os.environ, **dict.fromkeys(homes, f"{folder}/home")}


def _run(side, command, url, server_pid):
    with _scratch() as (folder, env), tempfile.TemporaryFile() as output:
        side.before(folder, url)
        env.update(URL=url, SERVER_PID=str(server_pid))
        server_before, started = _cpu_of(server_pid), time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        figures = {
            "s": time.perf_counter() - started,
            "s of CPU": usage.ru_utime + usage.ru_stime,
            "MB": usage.ru_maxrss / 1024,
        }
        if side.trials:
            figures["µs a Trial"] = figures["s"] / side.trials * 1e6
        if server_pid:
            figures["s of server CPU"] = _cpu_of(server_pid) - server_before
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            output.seek(0)
            raise UnmeasuredError(f"{side.name} failed:\n{output.read().decode()[-3000:]}")
        side.after(folder)
        own = folder / FIGURES_FILE
        return json.loads(own.read_text()) if own.exists() else figures


def _cpu_of(pid):
    return cpu_of(pid) if pid else 0
