"""Write each Trial down as it ends, and report it only once it is safely on disk."""

import asyncio

from plural_runner.job.options import Observer
from plural_runner.results.records import Trial, TrialRecord
from plural_runner.results.writer import JobWriter

_SYNC_SECONDS = 0.1


class Ledger:
    def __init__(self, writer: JobWriter, observer: Observer, trials: list[Trial]) -> None:
        self._writer, self._observer = writer, observer
        self.trials = {trial.trial_id: trial for trial in trials}
        self._unreported: list[Trial] = []
        self._held: dict[str, tuple[TrialRecord, bytes | None]] = {}
        self._warned: set[str] = set()
        self.started = writer.started

    def hold(self, record: TrialRecord, trace: bytes | None) -> None:
        """Take an episode that waits for its Verifiers. If they are slow, it is saved unscored."""
        self._held[record.trial.trial_id] = record, trace

    def _save_held(self) -> None:
        while self._held:
            self._writer.unscored(*self._held.popitem()[1])

    def add(self, record: TrialRecord, trace: bytes | None = None) -> None:
        self._held.pop(record.trial.trial_id, None)
        self._writer.ended(record, trace)
        self.trials[record.trial.trial_id] = record.trial
        self._unreported.append(record.trial)

    def warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 1000:
            self._warned.add(message)
            self._observer.warn(message)

    async def keep_reporting(self) -> None:
        """One sync covers all the Trials that ended since the last."""
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            self._save_held()
            if count := len(self._unreported):
                await asyncio.to_thread(self._writer.sync)
                self._report(count)

    def report_the_rest(self) -> None:
        self._save_held()
        self._writer.sync()
        self._report(len(self._unreported))

    def _report(self, count: int) -> None:
        synced, self._unreported = self._unreported[:count], self._unreported[count:]
        self._observer.ended(synced)
