"""Write a Job's folder so that a crash at any moment leaves one that resumes."""

import contextlib
import fcntl
import gzip
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from plural.protocol import codec, jsontext
from plural.protocol.errors import InputError, PluralError
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import Execution, JobRecord, TaskRecord, TrialRecord


class RecordError(PluralError):
    """The folder can't be written, so the Job must stop."""


def keep_out_of_git(plural_folder: Path) -> None:
    """A project's `.plural` holds answer keys and secrets, and it may have no .gitignore."""
    if not (ignore := plural_folder / ".gitignore").exists():
        replace(ignore, b"*\n")


@contextlib.contextmanager
def reserved(folder: JobFolder) -> Iterator[None]:
    """Make the empty folder, and remove it again if the Job fails to start within the block."""
    keep_out_of_git(folder.path.parents[1])
    folder.path.mkdir(parents=True)
    try:
        yield
    except BaseException:
        shutil.rmtree(folder.path)
        raise


def create(folder: JobFolder, job: JobRecord, tasks: Iterable[TaskRecord]) -> None:
    """Write the plan. The folder counts as a Job only once `job.json`, written last, is there."""
    with folder.tasks_file.open("wb") as file:
        file.writelines(codec.encode(task) + b"\n" for task in tasks)
        file.flush()
        os.fsync(file.fileno())
    folder.trials_file.touch()
    folder.executions_file.touch()
    replace(folder.job_file, jsontext.dumps(codec.unstructure(job), indent=True) + b"\n")


def replace(path: Path, data: bytes, *, mode: int = 0o666) -> None:
    """Write *path* whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    try:
        draft.touch(mode, exist_ok=False)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class JobWriter:
    """The one writer of a folder. It holds the lock that makes the Job show as running."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self._failure: RecordError | None = None
        with contextlib.ExitStack() as files:
            _lock(files.enter_context(folder.job_file.open("rb")).fileno(), folder)
            self._trials = files.enter_context(_whole_lines(folder.trials_file))
            self._executions = files.enter_context(_whole_lines(folder.executions_file))
            self._unscored = files.enter_context(_whole_lines(folder.unscored_file))
            folder.summary_file.unlink(missing_ok=True)
            self.close = files.pop_all().close

    def started(self, trial_id: str, execution: Execution) -> None:
        line = jsontext.dumps({"trial_id": trial_id, **codec.unstructure(execution)})
        self._append(self._executions, line)

    def ended(self, record: TrialRecord, trace: bytes | None = None) -> None:
        self._write(self._trials, record, trace)

    def unscored(self, record: TrialRecord, trace: bytes | None) -> None:
        self._write(self._unscored, record, trace)

    def all_ended(self) -> None:
        self.folder.unscored_file.unlink(missing_ok=True)

    def _write(self, log: int, record: TrialRecord, trace: bytes | None) -> None:
        """Write the trace first, so that a Trial in a log never lacks it."""
        if trace is not None or record.trial.executions > 1:
            file = self.folder.trace_file(record.trial.trial_id)
            try:
                if trace is not None:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(trace)
                elif not record.has_trace:
                    file.unlink(missing_ok=True)
            except OSError as error:
                raise self._failed(error) from None
        self._append(log, codec.encode(record))

    def base_state(self, digest: str, state: bytes) -> None:
        try:
            if not self.folder.state_file(digest).exists():
                replace(self.folder.state_file(digest), gzip.compress(state, 3, mtime=0))
        except OSError as error:
            raise self._failed(error) from None

    def sync(self) -> None:
        """Make the Trials written so far survive a power cut, as they already do a kill."""
        try:
            os.fsync(self._trials)
        except OSError as error:
            raise self._failed(error) from None

    def summary(self, summary: Any) -> None:
        # It only saves readers time, so a full disk mustn't hide the results.
        with contextlib.suppress(OSError):
            replace(self.folder.summary_file, jsontext.dumps(summary, indent=True) + b"\n")

    def _append(self, log: int, line: bytes) -> None:
        # Nothing may follow half a line.
        if self._failure:
            raise self._failure
        rest = line + b"\n"
        try:
            while rest:
                rest = rest[os.write(log, rest) :]
        except OSError as error:
            raise self._failed(error) from None

    def _failed(self, error: OSError) -> RecordError:
        self._failure = RecordError(
            f"Can't write to {self.folder.path}: {error.strerror}. The Trials so far are safe.\n"
            f"Put that right, then run: plural job resume {self.folder.path.name}"
        )
        return self._failure


def _lock(file: int, folder: JobFolder) -> None:
    # A reader holds the lock for an instant to see whether the Job is running.
    for _ in range(20):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise InputError(f"Job {folder.path.name} is running in another process. Let it end first.")


@contextlib.contextmanager
def _whole_lines(path: Path) -> Iterator[int]:
    """Open a log for appending, first dropping a last line that a crash cut short."""
    log = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        end = os.fstat(log).st_size
        while end:
            start = max(0, end - 65536)
            end = start + os.pread(log, end - start, start).rfind(b"\n") + 1
            if end > start:
                break
        os.ftruncate(log, end)
        yield log
    finally:
        os.close(log)
