"""What a Job folder stores. Any change but a new optional field needs a new `FORMAT`."""

import os
from datetime import UTC, datetime
from typing import Any, Literal

from attrs import Factory, frozen

from plural_runner.definitions.verifier import ObservedAction

FORMAT = 1

Status = Literal["completed", "agent_failure", "error"]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def new_job_id(now: float) -> str:
    """Ids sort by time: the milliseconds come first in the suffix."""
    suffix = f"{int(now % 1 * 1000):03d}{os.urandom(2).hex()}"
    return f"{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{suffix}"


def _time_in(job_id: str) -> float:
    return datetime.strptime(f"{job_id[:19]}Z", "%Y%m%d-%H%M%S-%f%z").timestamp()


@frozen(kw_only=True)
class AgentRecord:
    name: str
    model: str
    version: str
    url: str
    revision: str
    external: bool = True


@frozen(kw_only=True)
class TaskRecord:
    name: str
    # Of all that decides a score: text, files, key, State, limits, App and Verifier code.
    hash: str
    instructions: str
    info: dict[str, Any] | None = None
    expected: Any = None
    tags: list[str] | None = None
    # The SHA-256 of each file, by the name that the agent sees.
    files: dict[str, str] | None = None
    # Of only what the agent met, so not the key or the Verifiers. A rescore needs it unchanged.
    episode_hash: str


@frozen(kw_only=True)
class JobRecord:
    format: int = FORMAT
    job_id: str
    created_at: str
    plural_version: str
    kind: Literal["task", "benchmark"]
    name: str
    # Of the whole Task or Benchmark, even where this Job ran only a part of it.
    exam_hash: str
    exam_size: int
    task_count: int
    attempts: int
    agents: list[AgentRecord]
    concurrency: int
    rate: float | None = None
    # The Job whose episodes this one scored again.
    rescored_from: str | None = None
    # Of a rescore: the Job that called the agents, however many rescores lie between.
    first_job: str | None = None

    @property
    def ran_as(self) -> str:
        """The id of the Job that called the agents."""
        return self.first_job or self.rescored_from or self.job_id

    @property
    def ran_at(self) -> str:
        """When that Job began, as its id spells it."""
        return timestamp(_time_in(self.ran_as)) if self.rescored_from else self.created_at

    @property
    def trial_count(self) -> int:
        return self.task_count * self.attempts * len(self.agents)

    def trial_id(self, task: int, agent: int, attempt: int) -> str:
        """*task* and *agent* are positions from 0, and *attempt* counts from 1."""
        number = (task * self.attempts + attempt - 1) * len(self.agents) + agent + 1
        return f"{self.job_id}-{number}"

    def task_position(self, trial_id: str) -> int:
        return (int(trial_id.rpartition("-")[2]) - 1) // (self.attempts * len(self.agents))


@frozen
class Finding:
    code: str
    message: str
    # Where the disagreement is: the action's name, or the steps of the agent's trace.
    action: str | None = None
    steps: list[int] | None = None


@frozen(kw_only=True)
class Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None


@frozen(kw_only=True)
class GatewayUsage:
    """What the gateway counted. The cost is known only if each model called has a price."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = None
    # Calls whose tokens are estimated, since the provider gave no count.
    estimated_calls: int = 0
    # Calls that failed through the provider's or the gateway's fault.
    failed_calls: int = 0
    # A call was refused, or its reply cut short, for lack of budget.
    budget_spent: bool = False

    def __add__(self, other: "GatewayUsage") -> "GatewayUsage":
        costs = [each.cost_usd for each in (self, other) if each.calls]
        return GatewayUsage(
            calls=self.calls + other.calls,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            completion_tokens=self.completion_tokens + other.completion_tokens,
            cost_usd=sum(filter(None, costs), 0.0) if costs and None not in costs else None,
            estimated_calls=self.estimated_calls + other.estimated_calls,
            failed_calls=self.failed_calls + other.failed_calls,
            budget_spent=self.budget_spent or other.budget_spent,
        )


@frozen(kw_only=True)
class Trial:
    """One attempt of one Agent at one Task, in brief. An `error` has no score."""

    trial_id: str
    task: str
    agent: str
    attempt: int
    status: Status
    score: float | None
    error: str | None = None
    integrity: tuple[Finding, ...] = ()
    # The comparisons that the trace made impossible, each with the reason.
    not_checked: tuple[Finding, ...] = ()
    executions: int = 1
    # The last execution, if the agent accepted it. A rescored Trial keeps the same one.
    episode_id: str | None = None
    # From sending the start to the end of that episode.
    seconds: float | None = None
    # As the agent's own trace reports it.
    usage: Usage | None = None
    # As the gateway observed it, over the executions of one run.
    gateway: GatewayUsage | None = None
    # Each Verifier's metrics, as "VERIFIER.METRIC".
    metrics: dict[str, float] | None = None
    # It ran again because someone asked, after an error in an episode that the agent had worked.
    rerun: bool = False


@frozen(kw_only=True)
class Execution:
    episode_id: str
    token_sha256: str
    started_at: str
    # Why another execution followed, or why this last one went wrong.
    note: str | None = None


@frozen(kw_only=True)
class Verdict:
    """One Verifier's part: a score, or the error that kept it from giving one."""

    name: str
    weight: float
    score: float | None = None
    evidence: Any = None
    metrics: dict[str, float] | None = None
    error: str | None = None


@frozen(kw_only=True)
class StoredState:
    """A small State is its `value`. A large one is a `patch` to the `base` that Trials share."""

    value: Any = None
    base: str | None = None
    patch: Any = None


@frozen(kw_only=True)
class TrialRecord:
    """One line of `trials.jsonl`. A later line for the same Trial replaces an earlier one."""

    trial: Trial
    executions: list[Execution] = Factory(list)
    first_observation: Any = None
    actions: list[ObservedAction] = Factory(list)
    answer: Any = None
    state: StoredState | None = None
    # Verifiers ran, or tried to: the episode is whole, and can be scored again.
    verdicts: list[Verdict] = Factory(list)
    has_trace: bool = False
    # What Apps and Verifiers printed, and their tracebacks.
    output: str | None = None
