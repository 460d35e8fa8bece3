import asyncio
import contextlib
from pathlib import Path

from tests.support.scripted import ScriptedService, on_a_thread, write_agent


async def observe(caller, name, /, **arguments):
    status, body = await caller.act(name, **arguments)
    assert status == 200, body
    return body["observation"]


async def note_ok(caller):
    await caller.act("note", text="ok")
    return {"response": "done"}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def records(scored):
    return {record.trial.task: record for record in scored.folder.records()}


@contextlib.contextmanager
def vendor(project, script):
    """Make *script* the project's Agent "vendor"."""
    with on_a_thread(ScriptedService(script)) as service:
        write_agent(project, service.url)
        yield service


def living():
    """Map the id of every process that still runs to its parent's, and its command."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            command = (folder / "cmdline").read_bytes().decode(errors="replace").split("\0")[:-1]
            if state != "Z":
                found[int(folder.name)] = int(parent), command
    return found
