"""A Job's folder: where everything is, and how to read it.

JOB/
├── job.json                        the plan: a `JobRecord`, with the format's version
├── tasks.jsonl                     a `TaskRecord` for each Task, with the hash of its inputs
├── executions.jsonl                a line as each execution starts
├── trials.jsonl                    a `TrialRecord` as each Trial ends
├── unscored.jsonl                  episodes that waited for Verifiers, until the Job is complete
├── trials/TRIAL/agent-trace.json   the agent's own trace
├── states/SHA256.json.gz           large States, which Trials store a patch to
├── workers.log                     what worker processes wrote that belongs to no Trial
└── summary.json                    the aggregates, once the Job has stopped

The logs only grow, a whole line at a time. A last line without its newline was cut by a crash,
and counts as not written.
"""

import fcntl
import gzip
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from plural.protocol import atif, codec, jsontext
from plural.protocol.errors import InputError
from plural.protocol.text import one_line, suggest
from plural_runner.results import patch
from plural_runner.results.records import (
    FORMAT,
    Execution,
    JobRecord,
    StoredState,
    TaskRecord,
    Trial,
    TrialRecord,
)

T = TypeVar("T")
JobStatus = Literal["running", "completed", "interrupted"]


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.job_file = path / "job.json"
        self.tasks_file = path / "tasks.jsonl"
        self.executions_file = path / "executions.jsonl"
        self.trials_file = path / "trials.jsonl"
        self.unscored_file = path / "unscored.jsonl"
        self.workers_log = path / "workers.log"
        self.summary_file = path / "summary.json"

    def trace_file(self, trial_id: str) -> Path:
        return self.path / f"trials/{trial_id.rpartition('/')[2]}/agent-trace.json"

    def state_file(self, digest: str) -> Path:
        return self.path / "states" / f"{Path(digest).name}.json.gz"

    def job(self) -> JobRecord:
        fields = _parsed(self.job_file.read_bytes(), self.job_file, 1)
        stored = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(stored, int) and stored > FORMAT:
            raise InputError(
                f"{self.path} is a Job folder of format {stored}, and this Plural reads up to "
                f"format {FORMAT}. Upgrade Plural to open it."
            )
        return _typed(fields, JobRecord, self.job_file, 1)

    def tasks(self) -> list[TaskRecord]:
        tasks = [_typed(line, TaskRecord, self.tasks_file, n) for n, line in lines(self.tasks_file)]
        if len(tasks) < self.job().task_count:
            raise self._tasks_missing()
        return tasks

    def task(self, position: int) -> TaskRecord:
        for number, raw in itertools.islice(raw_lines(self.tasks_file), position, None):
            return _typed(
                _parsed(raw, self.tasks_file, number), TaskRecord, self.tasks_file, number
            )
        raise self._tasks_missing()

    def _tasks_missing(self) -> InputError:
        return InputError(f"{self.tasks_file} is cut short. Restore the file from a copy.")

    def trials(self) -> list[Trial]:
        """Return the latest of each Trial, in the order of the plan."""
        latest = {}
        for number, raw in raw_lines(self.trials_file):
            line = _parsed(_without_episode(raw), self.trials_file, number)
            trial = _typed(line.get("trial"), Trial, self.trials_file, number)
            latest[trial.trial_id] = trial
        return in_plan_order(list(latest.values()))

    def records(self, only: Collection[str] | None = None) -> Iterator[TrialRecord]:
        """Yield the latest record of each Trial, in the order written, one in memory at a time."""
        latest = {_trial_id(raw): number for number, raw in raw_lines(self.trials_file)}
        wanted = {number for name, number in latest.items() if only is None or name in only}
        for number, raw in raw_lines(self.trials_file):
            if number in wanted:
                yield self.read_record(raw, number)

    def executions(self) -> Iterator[tuple[str, Execution]]:
        """Yield each execution that was started, with its Trial's id."""
        for number, line in lines(self.executions_file):
            yield str(line.get("trial_id")), _typed(line, Execution, self.executions_file, number)

    def unscored(self) -> Iterator[TrialRecord]:
        """Yield the episodes that were saved before scoring. Most were scored afterwards."""
        for number, line in lines(self.unscored_file) if self.unscored_file.exists() else ():
            yield _typed(line, TrialRecord, self.unscored_file, number)

    def record(self, trial_id: str) -> TrialRecord:
        found = [line for line in raw_lines(self.trials_file) if _trial_id(line[1]) == trial_id]
        if not found:
            raise InputError(
                f'Job {self.path.name} has no Trial "{one_line(trial_id)}". '
                f"List its Trials with: plural job show {self.path.name} --trials"
            )
        return self.read_record(found[-1][1], found[-1][0])

    def read_record(self, raw: bytes, number: int) -> TrialRecord:
        return _typed(_parsed(raw, self.trials_file, number), TrialRecord, self.trials_file, number)

    def trace(self, trial_id: str) -> atif.Trajectory | None:
        file = self.trace_file(trial_id)
        return readable_trace(file.read_bytes()) if file.is_file() else None

    def base_state(self, digest: str) -> bytes:
        return gzip.decompress(self.state_file(digest).read_bytes())

    def state(self, stored: StoredState) -> Any:
        if stored.base is None:
            return stored.value
        return patch.apply(jsontext.loads(self.base_state(stored.base)), stored.patch)

    def status(self, job: JobRecord, recorded: int) -> JobStatus:
        """Say where the Job stands, given that *recorded* of its Trials are in the log."""
        with self.job_file.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return "running"
        return "completed" if recorded >= job.trial_count else "interrupted"


def readable_trace(data: bytes) -> atif.Trajectory | None:
    """A trace file that a power cut damaged mustn't hide the rest of its Trial."""
    try:
        return atif.read(jsontext.loads(data))
    except InputError:
        return None


def in_plan_order(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: (len(trial.trial_id), trial.trial_id))


def raw_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each whole line with its number."""
    with file.open("rb") as stream:
        for number, raw in enumerate(stream, 1):
            if raw.endswith(b"\n"):
                yield number, raw


def lines(file: Path) -> Iterator[tuple[int, Any]]:
    return ((number, _parsed(raw, file, number)) for number, raw in raw_lines(file))


def _trial_id(raw: bytes) -> str:
    """Read the id without parsing the line, which starts `{"trial":{"trial_id":"ID"`."""
    return b"".join(raw[:200].split(b'"', 6)[5:6]).decode(errors="replace")


def _without_episode(raw: bytes) -> bytes:
    """Cut a line after its `trial`, as the rest can be large, unless a power cut left zeros."""
    end = raw.find(b'},"executions":[')
    return raw if end < 0 or 0 in raw else raw[:end] + b"}}"


def _parsed(raw: bytes, file: Path, number: int) -> Any:
    try:
        fields = jsontext.loads(raw)
    except InputError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError(f"{file}, line {number} is damaged. Restore the file from a copy.")
    return fields


def _typed(fields: Any, kind: type[T], file: Path, number: int) -> T:
    try:
        return codec.structure(fields, kind, ignore_unknown=True)
    except InputError as error:
        raise InputError(f"{file}, line {number} is damaged: {error}") from None


class Jobs:
    """All the Job folders of a project."""

    def __init__(self, root: Path) -> None:
        self.path = root / ".plural" / "jobs"

    def newest_first(self) -> list[JobFolder]:
        return [JobFolder(file.parent) for file in sorted(self.path.glob("*/job.json"))][::-1]

    def find(self, reference: str) -> JobFolder:
        """Take an id, the unique start or end of one, `latest`, or the path of a Job folder."""
        for path in (self.path / reference, Path(reference).absolute()):
            if JobFolder(path).job_file.is_file():
                return JobFolder(path)
        folders = {folder.path.name: folder for folder in self.newest_first()}
        names = [name for name in folders if name.startswith(reference) or name.endswith(reference)]
        if reference == "latest":
            names = list(folders)[:1]
        if len(names) == 1:
            return folders[names[0]]
        problem = "matches several Jobs" if names else f"isn't a Job in {self.path}"
        known = names or (["latest", *folders] if folders else [])
        raise InputError(f'"{one_line(reference)}" {problem}. {suggest(reference, known)}')

    def holding(self, trial_id: str) -> JobFolder:
        job_id, _, number = trial_id.rpartition("-")
        if not job_id or not number.isdigit():
            raise InputError(
                f"\"{one_line(trial_id)}\" isn't a Trial's id. "
                "List them with: plural job show latest --trials"
            )
        return self.find(job_id)
