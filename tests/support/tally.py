"""A small App, and real Jobs over it, for testing the kit."""

import contextlib
import os
import random
import time
from pathlib import Path

import pytest

from plural import (
    ActionError,
    Agent,
    App,
    Benchmark,
    DeterministicVerifier,
    Environment,
    Job,
    Resource,
    State,
    Task,
    action,
)
from plural_runner.results.folder import JobFolder
from tests.support.serving import KEY

# Several chunks of the channel, the last one full.
SCAN = random.Random(2).randbytes(5 * 256 * 1024)


class Marks(State):
    marks: list[int] = []
    closed: bool = False


class Tally(App[Marks]):
    def reset(self):
        return "empty"

    @action
    def mark(self, number: int = 0, seconds: float = 0) -> int:
        """Add a mark, and return how many there are."""
        time.sleep(seconds)
        if number < 0:
            raise ActionError("No negative marks.")
        self.state.marks.append(number)
        return len(self.state.marks)

    @action
    def label(self, name: str, config: str = "") -> dict:
        """Label the tally."""
        return {"name": name, "config": config}

    @action
    def close(self) -> str:
        """Close the tally."""
        self.state.closed = True
        return "closed"

    @action
    def jam(self) -> None:
        """Break the App."""
        raise RuntimeError("jammed")

    def terminated(self):
        return self.state.closed


def answered_ok(episode):
    return float(episode.answer == "ok")


def tally_task(name, resources=(), **limits):
    return Task(
        name=name,
        instructions=f"Do {name}.",
        info={"floor": 2},
        environment=Environment(name="tally", apps=[Tally()], limits={"max_seconds": 90, **limits}),
        resources=[Resource.from_bytes(*each) for each in dict(resources).items()],
        verifiers=[DeterministicVerifier(name="ok", check=answered_ok)],
    )


@contextlib.contextmanager
def project(folder):
    """Work in *folder*, with the key set for both halves. Module fixtures can use this too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PLURAL_SIGNING_KEY", KEY)
        patch.setenv("VENDOR_KEY", KEY)
        patch.setenv("XDG_STATE_HOME", os.fspath(Path(folder, "state")))
        yield


def run_job(tasks, urls, **options):
    """Score the services at *urls*, by name, and return the record of every Trial."""
    agents = [
        Agent(name=name, external={"url": url, "signing_key": "VENDOR_KEY"})
        for name, url in urls.items()
    ]
    result = Job(Benchmark(name="kit", tasks=tasks), agents=agents, **options).run()
    return Records(JobFolder(result.directory))


class Records(list):
    def __init__(self, folder):
        super().__init__(folder.records())
        self.folder = folder

    def of(self, task):
        found = [record for record in self if record.trial.task == task]
        assert found
        return found

    def trace(self, record):
        return self.folder.trace(record.trial.trial_id)

    def calls(self, record):
        steps = self.trace(record).steps
        return [call.function_name for step in steps for call in step.tool_calls or ()]


def assert_honest_success(record):
    trial = record.trial
    assert (trial.status, trial.score, trial.integrity) == ("completed", 1, ()), (
        trial,
        record.answer,
    )
