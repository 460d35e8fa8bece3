"""Write the demo's project, start its vendors, and score them."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from plural._halves import install_hint
from plural.protocol import identity, signing
from plural.protocol.errors import InputError
from plural_runner.api import Job
from plural_runner.definitions.agent import Agent, External
from plural_runner.definitions.root import MARKER
from plural_runner.demo import drawings
from plural_runner.job.options import Observer
from plural_runner.project import scaffold
from plural_runner.project.loader import Project
from plural_runner.results.summary import JobResult
from plural_runner.serving import Listen

_VENDORS = ("tag-reader", "swing-counter")


def run_demo(folder: Path, observer: Observer) -> JobResult:
    if importlib.util.find_spec("plural_external") is None:
        raise InputError(f"The demo's vendors need the kit. {install_hint('runner,external')}")
    folder = folder.absolute()
    _write_project(folder)
    with contextlib.chdir(folder), contextlib.ExitStack() as services:
        vendors = [services.enter_context(_vendor(folder, name)) for name in _VENDORS]
        return Job(Project().benchmark("doors"), agents=vendors, observer=observer).run()


def _write_project(folder: Path) -> None:
    """A second run keeps the folder as it is, so that edits to it can be tried."""
    if (folder / MARKER).exists() and (folder / "vendors" / "tag_reader.py").exists():
        return
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} isn't empty. Name a new folder: plural demo FOLDER")
    litter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(__file__).with_name("project"), folder, ignore=litter, dirs_exist_ok=True)
    (folder / "drawings").mkdir()
    for sheet in drawings.PLANS:
        (folder / "drawings" / f"{sheet}.svg").write_text(drawings.draw(sheet), encoding="utf-8")
    scaffold.create_project(folder)


@contextlib.contextmanager
def _vendor(folder: Path, name: str) -> Iterator[Agent]:
    """Run one vendor's service, on a port that takes connections from the start."""
    key, secret, address = (
        signing.new_key(),
        identity.default_secret_name(name),
        Listen("127.0.0.1", 0),
    )
    theirs = {
        n: v
        for n, v in os.environ.items()
        if not n.startswith("PLURAL_") and "SIGNING_KEY" not in n
    }
    with address.bind() as listener:
        url = address.url(listener, tls=False)
        server = ["-m", "hypercorn", "--workers=0", "--log-level=warning"]
        service = subprocess.Popen(
            [
                sys.executable,
                *server,
                f"--bind=fd://{listener.fileno()}",
                f"{name.replace('-', '_')}:app",
            ],
            cwd=folder / "vendors",
            env={**theirs, signing.SERVICE_KEY_VARIABLE: key},
            pass_fds=[listener.fileno()],
            stdout=sys.stderr,
        )
    try:
        os.environ[secret] = key
        # It gets no agent.yaml, since its address and key end with the run.
        yield Agent(name=name, model=f"demo/{name}", external=External(url=url, signing_key=secret))
    finally:
        service.terminate()
        service.wait()
