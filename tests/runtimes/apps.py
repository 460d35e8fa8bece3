"""Apps and checks, good and bad. Workers import this module, so it imports nothing heavy."""

import asyncio
import ctypes
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

from plural import (
    ActionError,
    App,
    DeterministicVerifier,
    Environment,
    Runtime,
    State,
    Task,
    action,
)

# Tests set a limit well below this, so a broken limit can't exhaust the machine.
GREED_MB = 600
GREEDY = f"import time; held = [b'x' * 2**20 for _ in range({GREED_MB})]; time.sleep(600)"
# The Trials that this worker has held.
OPENED = []


def misbehave(how):
    if how:
        print("about to", how)
    if how == "sleep":
        time.sleep(10**6)
    elif how == "spin":
        while True:
            pass
    elif how == "hold the lock":
        re.fullmatch("(a+)+", "a" * 100 + "!")
    elif how == "freeze":
        # Holds the lock too, but leaves the processor to other tests.
        ctypes.PyDLL(None).sleep(10**6)
    elif how == "fill memory":
        exec(GREEDY)
    elif how == "exit":
        os._exit(7)
    elif how == "crash":
        signal.raise_signal(signal.SIGSEGV)
    elif how == "quit":
        sys.exit(3)


class Notes(State):
    notes: list[str] = []
    start: int = 0


class Desk(App[Notes]):
    drawer = []

    def __init__(self):
        self.shelf = {"items": []}

    def reset(self):
        misbehave(self.task.info.get("in_reset"))
        OPENED.append(self.task.name)
        self.database = sqlite3.connect(":memory:")
        return {"task": self.task.name, "start": self.state.start}

    @action
    def note(self, text: str) -> list[int]:
        if not text:
            raise ActionError("Write something.")
        self.database.execute("select 1")
        places = self.state.notes, self.drawer, self.shelf["items"]
        for place in places:
            place.append(text)
        return [len(place) for place in places]

    @action
    async def note_later(self, text: str) -> list[int]:
        await asyncio.sleep(0.01)
        return self.note(text)

    @action
    def fail(self, how: str) -> None:
        misbehave(how)

    @action
    def nap_if_crowded(self) -> None:
        time.sleep(600 * (len(OPENED) > 1))

    @action
    def nap(self, seconds: float) -> None:
        time.sleep(seconds)

    @action
    def where(self) -> dict:
        return {"pid": os.getpid(), "folder": str(Path.cwd()), "environment": dict(os.environ)}

    @action
    def read(self, name: str) -> str:
        return self.task.files[name].read_text()

    @action
    def shout(self, text: str) -> None:
        print("python", text)
        print("stderr", text, file=sys.stderr)
        subprocess.run(["echo", "subprocess", text], check=True)
        ctypes.CDLL(None).puts(f"c {text}".encode())
        thread = threading.Thread(target=print, args=(f"thread {text}",))
        thread.start()
        thread.join()

    @action
    def flood(self) -> None:
        subprocess.run("yes | head -c 20000000; echo the end", shell=True, check=True)

    @action
    def python(self, code: str) -> int:
        return subprocess.run([sys.executable, "-c", code]).returncode

    @action
    def leave_running(self, seconds: str) -> None:
        """Start an ordinary child, and one that detaches itself as a daemon does."""
        subprocess.Popen(["sleep", seconds])
        subprocess.run(f"setsid sleep {seconds} &", shell=True, check=True)

    def terminated(self):
        return "done" in self.state.notes


class Lamp(State):
    lit: bool = False


class Switch(App[Lamp]):
    async def reset(self):
        return "lit" if self.state.lit else "dark"

    @action
    def flip(self) -> bool:
        self.state.lit = not self.state.lit
        return self.state.lit


def as_expected(episode):
    misbehave(episode.task.info.get("in_check"))
    print("checking", episode.task.name)
    return episode.state.get("notes") == episode.expected


def tasks(runtime, infos, *, apps=None, limits=None, check=as_expected, **fields):
    """Return Tasks in one Environment. *infos* is their names, or maps each name to its info."""
    environment = Environment(
        name="office", apps=apps or [Desk()], runtime=Runtime(**runtime), limits=limits or {}
    )
    fields = {
        "expected": ["ok"],
        "verifiers": [DeterministicVerifier(name="v", check=check)],
    } | fields
    infos = infos if isinstance(infos, dict) else dict.fromkeys(infos, None)
    return [
        Task(name=name, instructions="Work.", environment=environment, info=info, **fields)
        for name, info in infos.items()
    ]
