"""Keep an episode's State, and have the Task's Verifiers score it."""

import asyncio
import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Any

from attrs import evolve

from plural.protocol import codec
from plural_runner.definitions.environment import Runtime
from plural_runner.definitions.verifier import DeterministicVerifier, Verifier
from plural_runner.job.judges import Judges
from plural_runner.job.plan import Exam, PlannedTask
from plural_runner.results.records import StoredState, TrialRecord, Verdict
from plural_runner.results.writer import JobWriter
from plural_runner.runtime.interface import Blob, Checked, Host, RuntimeFaultError, Workers

_NO_STATE = StoredState(value={})


class States:
    """Stores a large State once, and later ones of the same Apps as patches to it."""

    def __init__(self, writer: JobWriter) -> None:
        self._writer = writer
        # By the Apps' digest, and more closely by that and the initial State's.
        self._bases: dict[tuple[str, ...], str | None] = {}
        self._first = asyncio.Lock()

    def blob(self, digest: str | None) -> Blob | None:
        read = self._writer.folder.base_state
        return Blob(digest, functools.partial(read, digest)) if digest else None

    async def keep(self, host: Host, planned: PlannedTask) -> StoredState:
        apps = (planned.stage.digest,)
        if apps not in self._bases:
            # One goes first, or every Trial that is ending now would store a base of its own.
            async with self._first:
                if apps not in self._bases:
                    self._bases[apps] = None
                    return await self._store(host, planned)
        if self._first.locked():
            async with self._first:
                pass
        return await self._store(host, planned)

    async def _store(self, host: Host, planned: PlannedTask) -> StoredState:
        apps = (planned.stage.digest,)
        start = (*apps, planned.initial_state.digest if planned.initial_state else "")
        base = self._bases.get(start) or self._bases[apps]
        value, patch, new_base = await host.snapshot(self.blob(base))
        if new_base is None:
            return (
                StoredState(value=value) if patch is None else StoredState(base=base, patch=patch)
            )
        state = new_base.encode()
        base = hashlib.sha256(state).hexdigest()
        await asyncio.to_thread(self._writer.base_state, base, state)
        self._bases[apps] = self._bases[start] = base
        return StoredState(base=base, patch=[])


class Scorer:
    def __init__(
        self, exam: Exam, workers: Mapping[Runtime, Workers], states: States, judges: Judges
    ) -> None:
        self._exam, self._workers, self._states, self._judges = exam, workers, states, judges

    async def score(self, record: TrialRecord, planned: PlannedTask) -> TrialRecord:
        """Return *record* with the Verifiers' score, or as an `error` if any of them failed."""
        task, state = planned.task, record.state or _NO_STATE
        episode = {
            "answer": record.answer,
            "expected": task.expected,
            "state": state.patch if state.base else state.value,
            "actions": [codec.unstructure(action) for action in record.actions],
            "task": {
                "name": task.name,
                "instructions": task.instructions,
                "info": task.info,
                "tags": task.tags,
            },
        }
        verdicts, output = [], record.output or ""
        for verifier in task.verifiers:
            try:
                score, evidence, metrics, printed = await self._check(
                    verifier, planned, episode, self._states.blob(state.base)
                )
                found: dict[str, Any] = {
                    "score": score,
                    "evidence": evidence,
                    "metrics": metrics or None,
                }
            except RuntimeFaultError as fault:
                found, printed = {"error": str(fault)}, fault.output
            verdicts.append(Verdict(name=verifier.name, weight=verifier.weight, **found))
            output += printed
        failed = next((verdict for verdict in verdicts if verdict.error), None)
        measured = {
            f"{v.name}.{name}": n for v in verdicts for name, n in (v.metrics or {}).items()
        }
        trial = evolve(
            record.trial,
            status="error" if failed else "completed",
            score=None if failed else _weighted_mean(verdicts),
            error=f'Verifier "{failed.name}": {failed.error}' if failed else None,
            metrics=measured or None,
        )
        return evolve(record, trial=trial, verdicts=verdicts, output=output or None)

    async def _check(
        self, verifier: Verifier, planned: PlannedTask, episode: dict[str, Any], base: Blob | None
    ) -> Checked:
        if not isinstance(verifier, DeterministicVerifier):
            return await self._judges.check(verifier, planned.task, episode["answer"])
        stage = planned.stage
        position = self._exam.check_position(stage, verifier)
        workers = self._workers[stage.environment.runtime]
        return await workers.check(position, episode, base, stage.call_seconds)


def _weighted_mean(verdicts: list[Verdict]) -> float:
    total = math.fsum([verdict.weight for verdict in verdicts])
    return math.fsum([verdict.weight * (verdict.score or 0) for verdict in verdicts]) / total
