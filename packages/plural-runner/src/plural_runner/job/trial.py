"""One Trial: as many executions as it takes, then its score and its record."""

from typing import Any

from attrs import evolve, frozen

from plural.protocol import jsontext
from plural.protocol.text import one_line
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import UNREACHABLE
from plural_runner.job.execution import Contestant, Executor
from plural_runner.job.ledger import Ledger
from plural_runner.job.link import NotAcceptedError
from plural_runner.job.pace import AgentStoppedError
from plural_runner.job.plan import PlannedTask
from plural_runner.job.retries import Retries
from plural_runner.job.scoring import Scorer, States
from plural_runner.results import integrity
from plural_runner.results.records import (
    Execution,
    Finding,
    GatewayUsage,
    Status,
    Trial,
    TrialRecord,
)
from plural_runner.runtime.interface import (
    MOST_DISPLACEMENTS,
    DisplacedError,
    Host,
    RuntimeFaultError,
)

_NO_TRACE = {"integrity": (integrity.NO_TRACE,)}


@frozen
class Services:
    """What every Trial of a Job works with."""

    executor: Executor
    scorer: Scorer
    states: States
    ledger: Ledger
    retries: int


class TrialRun:
    def __init__(
        self,
        services: Services,
        agent: Contestant,
        planned: PlannedTask,
        *,
        trial_id: str,
        attempt: int,
        earlier: list[Execution],
        rerun: bool,
    ) -> None:
        self._services, self._agent, self._planned = services, agent, planned
        self._trial_id, self._attempt, self._rerun = trial_id, attempt, rerun
        self._executions = earlier
        self._retries: Retries | None = None
        self._displacements = 0
        self._alone = False
        self._trace: bytes | None = None
        self._gateway: GatewayUsage | None = None

    async def run(self) -> tuple[TrialRecord, bytes | None]:
        """Return the record and the agent's trace. The caller has taken the first slot."""
        agent, pace = self._agent, self._agent.pace
        while True:
            accepted_before = pace.accepted
            try:
                return await self._scored(await self._execute()), self._trace
            except NotAcceptedError as failure:
                failure.args = (agent.mask.text(str(failure)),)
                self._note(str(failure))
                self._retries = self._retries or Retries(pace, agent.link, self._services.retries)
                if not await self._retries.wait(failure, accepted_before):
                    return self.failed(str(failure)), None
            except DisplacedError as lost:
                self._note(f"Its worker was lost while it ran: {lost}.")
                self._displacements += 1
                if self._displacements > MOST_DISPLACEMENTS:
                    return self.failed(f"The App failed: {lost}."), None
                self._alone = lost.suspect or self._displacements > 1
            except RuntimeFaultError as fault:
                return self.failed(str(fault), fault.output), None
            try:
                await pace.take_slot(retrying=True)
            except AgentStoppedError as stop:
                return self.failed(str(stop)), None

    async def _scored(self, record: TrialRecord) -> TrialRecord:
        if record.trial.status != "completed":
            return record
        self._services.ledger.hold(record, self._trace)
        scored = await self._services.scorer.score(record, self._planned)
        # An agent that can't reach its actions or files may still answer, and only say so.
        if (
            scored.trial.score == 0
            and self._planned.needs_address
            and not self._agent.could_call_back
        ):
            return evolve(record, trial=evolve(record.trial, status="error", error=UNREACHABLE))
        return scored

    async def _execute(self) -> TrialRecord:
        services, planned, host = self._services, self._planned, None
        try:
            try:
                await self._agent.link.prepare(needs_address=planned.needs_address)
                host = await services.executor.open_apps(planned, alone=self._alone)
                episode, status, error = await services.executor.play(
                    self._agent, planned, host, self._started, self._used
                )
            finally:
                self._agent.pace.free_slot()
            return await self._observed(episode, host, status, error)
        finally:
            if host:
                host.release()

    async def _observed(
        self, episode: LiveEpisode, host: Host | None, status: Status, error: str | None
    ) -> TrialRecord:
        rules, failure, state = episode.rules, episode.failure, None
        if host and status == "completed":
            try:
                state = await self._services.states.keep(host, self._planned)
            except RuntimeFaultError as fault:
                failure, status, error = fault, "error", str(fault)
        if isinstance(failure, DisplacedError):
            if not failure.suspect or not (own_fault := await self._replay(episode)):
                raise failure
            failure, status, error = own_fault, "error", str(own_fault)
        if rules.trace is not None:
            self._trace = jsontext.dumps(episode.trace_document)
        trial = self._trial(
            status,
            error,
            episode_id=episode.id,
            seconds=round(rules.ended - rules.started, 4),
            **_from_trace(episode, status),
        )
        return TrialRecord(
            trial=trial,
            executions=self._executions,
            first_observation=host and host.first_observation,
            actions=rules.actions,
            answer=rules.answer,
            state=state,
            has_trace=rules.trace is not None,
            output=(host.output if host else "") + (failure.output if failure else "") or None,
        )

    async def _replay(self, episode: LiveEpisode) -> RuntimeFaultError | None:
        """Repeat a suspect's actions alone, so that crashing a worker never buys a second try."""
        calls = [(action.name, action.arguments) for action in episode.rules.actions]
        host = None
        try:
            host = await self._services.executor.open_apps(self._planned, alone=True)
            for name, arguments in filter(None, [*calls, episode.last_attempt]):
                if host and name in episode.actions:
                    await host.act(name, arguments)
        except RuntimeFaultError as fault:
            return fault
        finally:
            if host:
                host.release()
        return None

    def failed(self, error: str, output: str = "") -> TrialRecord:
        trial = self._trial("error", error)
        return TrialRecord(trial=trial, executions=self._executions, output=output or None)

    def _trial(self, status: Status, error: str | None, **observed: Any) -> Trial:
        return Trial(
            trial_id=self._trial_id,
            task=self._planned.task.name,
            agent=self._agent.record.name,
            attempt=self._attempt,
            status=status,
            score=0.0 if status == "agent_failure" else None,
            error=error,
            executions=len(self._executions),
            gateway=self._gateway,
            rerun=self._rerun,
            **observed,
        )

    def _started(self, execution: Execution) -> None:
        self._executions.append(execution)
        self._services.ledger.started(self._trial_id, execution)

    def _used(self, usage: GatewayUsage) -> None:
        self._gateway = self._gateway + usage if self._gateway else usage

    def _note(self, note: str) -> None:
        if self._executions and self._executions[-1].note is None:
            self._executions[-1] = evolve(self._executions[-1], note=note)


def _from_trace(episode: LiveEpisode, status: Status) -> dict[str, Any]:
    """Return the fields of a `Trial` that come from the agent's own trace."""
    rules = episode.rules
    if status == "error":
        # The agent was cut off, so its trace can't be held against it.
        return {}
    if rules.trace is None:
        if episode.trace_fault is None:
            return _NO_TRACE
        message = f"The agent's trace was refused. {one_line(episode.trace_fault, 500)}"
        return {"integrity": (Finding("no_trace", message),)}
    observed = integrity.Observed(
        offered=rules.offered,
        actions=rules.actions,
        turned_away=rules.turned_away or {},
        answer=rules.answer,
        started=episode.started_at,
        ended=episode.started_at + rules.ended - rules.started,
    )
    compared = integrity.Comparison(rules.trace, observed)
    return {
        "integrity": tuple(compared.findings),
        "not_checked": tuple(compared.not_checked),
        "usage": integrity.reported_usage(rules.trace),
    }
