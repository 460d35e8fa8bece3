"""Read a Job's folder as a series of updates for a hub, from wherever that hub has got to.

The folder is the record, so nothing is queued and nothing can be lost: a hub says what it holds
with a `Mark`, and takes an `Update` only if it continues from there. That makes recording safe to
repeat, to interrupt, and to do from two places at once.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson
from attrs import Factory, evolve, frozen

from plural.protocol import codec, jsontext, limits
from plural.protocol.errors import InputError
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import JobRecord, TaskRecord, Trial, TrialRecord

JOBS_PATH = "/api/v1/jobs"
UPDATE_BYTES = 96 * limits.MIB
# An update closes once it has this much, and only a Trial or Task up to the other size is whole.
_ENOUGH_BYTES = limits.MIB
_LINE_BYTES = 32 * limits.MIB
_LEFT_OUT = "This was too large to record in full. It is in the Job's folder."

# Each Trial's episode id and score, by its id.
Outcomes = dict[str, list[Any]]


@frozen(kw_only=True)
class Mark:
    """How many lines of `tasks.jsonl` and of `trials.jsonl` a hub holds."""

    tasks: int = 0
    lines: int = 0
    # Of those lines of `trials.jsonl`. After a power cut, a resumed Job may write others.
    digest: str = ""


@frozen(kw_only=True)
class Update:
    after: Mark
    reaches: Mark
    running: bool
    # The folder has no more, for now.
    at_end: bool
    tasks: list[TaskRecord] = Factory(list)
    trials: list[TrialRecord] = Factory(list)
    # Each Trial's `agent-trace.json`, by its id.
    traces: dict[str, str] = Factory(dict)


def outcomes(trials: Iterable[Trial]) -> Outcomes:
    return {trial.trial_id: [trial.episode_id, trial.score] for trial in trials}


def is_older_copy(ours: Outcomes, held: Outcomes) -> bool:
    """As a log grows, only a Trial with no score is ever replaced."""
    return all(
        name in held and (score is None or held[name] == [episode, score])
        for name, (episode, score) in ours.items()
    )


def is_running(folder: JobFolder, job: JobRecord) -> bool:
    """Ask before `Feed.next`: a Job that has stopped by then has nothing after what is read."""
    return folder.status(job, recorded=0) == "running"


class _Log:
    """A file of lines that may still grow, read a piece at a time."""

    def __init__(self, file: Path) -> None:
        self._file, self._offset, self._hash = file, 0, hashlib.sha256()
        self.count = 0

    @property
    def digest(self) -> str:
        return self._hash.hexdigest() if self.count else ""

    def lines(self) -> Iterator[bytes]:
        with self._file.open("rb") as stream:
            stream.seek(self._offset)
            for raw in stream:
                if not raw.endswith(b"\n"):
                    return
                self._offset, self.count = self._offset + len(raw), self.count + 1
                self._hash.update(raw)
                yield raw

    def skip_to(self, count: int) -> bool:
        for _ in itertools.islice(self.lines(), max(0, count - self.count)):
            pass
        return self.count >= count


class Feed:
    """Make a new one whenever an update may not have been taken."""

    def __init__(self, folder: JobFolder, held: Mark) -> None:
        self._folder, self.held = folder, held
        self._tasks, self._trials = _Log(folder.tasks_file), _Log(folder.trials_file)
        self._tasks.skip_to(held.tasks)
        self._in_step = False
        # The lines of `trials.jsonl` in the last update.
        self.carried = 0

    @property
    def is_behind(self) -> bool:
        """After `next`: the hub holds more lines than the folder, so none were sent."""
        return not self._in_step

    def start_over(self) -> None:
        """Replace the hub's Trials with the folder's."""
        self._trials, self._in_step = _Log(self._folder.trials_file), True

    def next(self, *, running: bool) -> tuple[bytes, bool]:
        """Return an `Update` as JSON, with the folder's lines as they are, and its `at_end`."""
        tasks: list[bytes] = []
        trials: list[bytes] = []
        traces: dict[str, str] = {}
        after, room = self.held, _ENOUGH_BYTES
        if self._catch_up():
            for raw in self._tasks.lines():
                tasks.append(raw if len(raw) < _LINE_BYTES else self._task_in_brief())
                if (room := room - len(raw)) < 0:
                    break
            for raw in self._trials.lines() if room >= 0 else ():
                trials.append(raw if len(raw) < _LINE_BYTES else self._trial_in_brief(raw))
                if (room := room - len(raw) - self._add_trace(raw, traces)) < 0:
                    break
            log = self._trials
            self.held = Mark(tasks=self._tasks.count, lines=log.count, digest=log.digest)
        self.carried = len(trials)
        rest = codec.unstructure(
            Update(after=after, reaches=self.held, running=running, at_end=room >= 0, traces=traces)
        )
        for name, lines in (("tasks", tasks), ("trials", trials)):
            rest[name] = orjson.Fragment(b"[%b]" % b",".join(lines))
        return jsontext.dumps(rest), room >= 0

    def _catch_up(self) -> bool:
        """A log as long as the hub's continues it, or else went another way and starts over."""
        if not self._in_step and self._trials.skip_to(self.held.lines):
            self._in_step = True
            if self._trials.digest != self.held.digest:
                self.start_over()
        return self._in_step

    def _add_trace(self, raw: bytes, traces: dict[str, str]) -> int:
        """Return the size of the trace that was added."""
        try:
            fields = jsontext.loads(raw)
            trial_id, has_trace = fields["trial"]["trial_id"], fields["has_trace"]
        except (InputError, LookupError, TypeError):
            # The slower reader says what is wrong with the line.
            record = self._folder.read_record(raw, self._trials.count)
            trial_id, has_trace = record.trial.trial_id, record.has_trace
        if not (has_trace and (file := self._folder.trace_file(trial_id)).is_file()):
            return 0
        traces[trial_id] = file.read_text("utf-8", "replace")
        return len(traces[trial_id])

    def _task_in_brief(self) -> bytes:
        task = self._folder.task(self._tasks.count - 1)
        return codec.encode(evolve(task, instructions=_LEFT_OUT, info=None, expected=None))

    def _trial_in_brief(self, raw: bytes) -> bytes:
        record = self._folder.read_record(raw, self._trials.count)
        return codec.encode(TrialRecord(trial=record.trial, output=_LEFT_OUT))
