"""Made-up production traces and Job folders, for when running an agent isn't the point."""

import contextlib
import itertools
import json
import random
import time

from plural.protocol import identity
from plural_runner.definitions.verifier import ObservedAction
from plural_runner.results import writer
from plural_runner.results.folder import JobFolder, Jobs
from plural_runner.results.records import (
    AgentRecord,
    JobRecord,
    TaskRecord,
    Trial,
    TrialRecord,
    Verdict,
    timestamp,
)
from tests.support.scripted import trace_of

_numbers = itertools.count(1)


def production_trace(trace_id="t1", *steps, agent="vendor", version="1", **facts):
    steps = steps or ({"source": "user", "message": "Where is order 42?"}, "It has shipped.")
    named = {"name": agent, "version": version}
    return trace_of(*steps, trajectory_id=trace_id, agent=named, extra={"plural": facts})


def registration(**changes):
    url, secret = "https://agents.example.com/plural", "VENDOR_SIGNING_KEY"
    return {"version": "1.0", "model": "acme/v1", "url": url, "signing_key": secret, **changes}


def agent_record(name, version="1.0", external=True):
    url = f"https://{name}.example.com/plural"
    revision = identity.revision(url, version)
    fields = {"model": f"example/{name}", "url": url, "revision": revision, "external": external}
    return AgentRecord(name=name, version=version, **fields)


class MadeUpJob:
    """A Job's folder with its plan written. `running()` adds Trials to it as a Job would."""

    def __init__(self, root, agents=("vendor",), tasks=4, *, name="quiz", attempts=1, exam="e"):
        self.record = JobRecord(
            job_id=f"20270101-000000-{next(_numbers):07d}",
            created_at=timestamp(time.time()),
            plural_version="0.1.0",
            kind="benchmark",
            name=name,
            exam_hash=exam * 32,
            exam_size=tasks,
            task_count=tasks,
            attempts=attempts,
            agents=[agent_record(a) if isinstance(a, str) else a for a in agents],
            concurrency=16,
        )
        self.id = self.record.job_id
        self.folder = JobFolder(Jobs(root).path / self.id)
        self.folder.path.mkdir(parents=True)
        writer.create(self.folder, self.record, map(self._task, range(tasks)))

    def _task(self, n):
        return TaskRecord(
            name=f"task-{n}",
            hash=f"{n:032x}",
            episode_hash="",
            instructions=f"Answer question {n}.",
            expected=f"the key to {n}",
            tags=["odd" if n % 2 else "even"],
        )

    @contextlib.contextmanager
    def running(self):
        with contextlib.closing(writer.JobWriter(self.folder)) as self._writer:
            yield self

    def end(self, task, score, agent=0, attempt=1, *, trace=None, record=None, **fields):
        trial = Trial(
            trial_id=self.record.trial_id(task, agent, attempt),
            task=f"task-{task}",
            agent=self.record.agents[agent].name,
            attempt=attempt,
            score=score,
            episode_id=f"ep_{self.id}_{task}_{agent}_{attempt}",
            **{"status": "error" if score is None else "completed", "seconds": 1.5, **fields},
        )
        whole = {
            "answer": "Done.",
            "actions": [ObservedAction(name="submit", arguments={"n": task}, observation="ok")],
            "verdicts": [Verdict(name="exact", weight=1, score=score, evidence="As expected.")],
            "has_trace": trace is not None,
        }
        ended = TrialRecord(trial=trial, **{**whole, **(record or {})})
        self._writer.ended(ended, trace and json.dumps(trace).encode())
        return trial.trial_id

    def scoring(self, *columns):
        """End every Trial. Each Agent has a list of scores, one for each Task."""
        with self.running():
            for agent, scores in enumerate(columns):
                for task, score in enumerate(scores):
                    self.end(task, score, agent)
        return self

    def by_chance(self, *chances, **fields):
        """End every Trial. Each Agent has a chance of a full score."""
        dice, plan = random.Random(self.id), self.record
        attempts = range(1, plan.attempts + 1)
        with self.running():
            for task, attempt in itertools.product(range(plan.task_count), attempts):
                for agent, chance in enumerate(chances):
                    seconds = round(dice.uniform(1, 3) * (1 + agent * 7 % 4), 3)
                    score = float(dice.random() < chance)
                    self.end(task, score, agent, attempt, seconds=seconds, **fields)
        return self
