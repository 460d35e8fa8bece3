"""Show a running Job on stderr: a live bar on a terminal, a plain line now and then elsewhere."""

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence

from plural.protocol.text import counted, printable
from plural_runner.cli.terminal import say, warn
from plural_runner.job.options import Observer
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import JobRecord, Trial

_SECONDS_BETWEEN_LINES = 10


class Lines(Observer):
    def __init__(self) -> None:
        self.job_id: str | None = None
        self.total = self.done = 0
        self._statuses: Counter[str] = Counter()
        self._shown_at = time.monotonic()

    def began(self, folder: JobFolder, job: JobRecord, already_ended: int) -> None:
        self.job_id, self.total, self.done = job.job_id, job.trial_count, already_ended
        to_go = counted(self.total - self.done, "Trial")
        say(f"Job {job.job_id}: {to_go} of {job.name}, recorded in {folder.path}", err=True)

    def ended(self, trials: Sequence[Trial]) -> None:
        self.done += len(trials)
        self._statuses.update(trial.status for trial in trials)
        if trials:
            self.show()

    def recorded(self, pages: Sequence[str]) -> None:
        self.close()
        for page in pages:
            say(f"Recorded at {page}", err=True)

    def warn(self, message: str) -> None:
        warn(message)

    @property
    def troubles(self) -> str:
        names = {"agent_failure": "agent failure", "error": "error"}
        return ", ".join(counted(n, names[s]) for s, n in self._statuses.items() if s in names)

    def show(self) -> None:
        if self.done == self.total or time.monotonic() > self._shown_at + _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            troubles = self.troubles and f" ({self.troubles})"
            say(f"{self.done:,} of {counted(self.total, 'Trial')} ended{troubles}", err=True)

    def close(self) -> None:
        pass


class Bar(Lines):
    def __init__(self) -> None:
        from rich import console, progress

        super().__init__()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", style="yellow"),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=5,
        )
        self._task = self._bar.add_task("")

    def began(self, folder: JobFolder, job: JobRecord, already_ended: int) -> None:
        super().began(folder, job, already_ended)
        self.show()
        self._bar.start()

    def warn(self, message: str) -> None:
        self._bar.console.print(
            printable(message), style="yellow", markup=False, highlight=False, emoji=False
        )

    def show(self) -> None:
        self._bar.update(
            self._task, total=self.total, completed=self.done, description=self.troubles
        )

    def close(self) -> None:
        if self.job_id:
            self._bar.stop()


def for_stderr() -> Lines:
    return Bar() if sys.stderr.isatty() and not os.environ.get("CI") else Lines()
