"""Traces in the Agent Trajectory Interchange Format, v1.0 to v1.8.

Later versions only add fields, so one set of types reads them all. What ATIF has no field for
stands in the root's `extra.plural`, as `RunFacts`. The types aren't frozen, only because that would
slow the reading of a long trace.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from attrs import Factory, define

from plural.protocol import codec
from plural.protocol.errors import FieldError, FieldPath

Version = Literal[
    "ATIF-v1.0",
    "ATIF-v1.1",
    "ATIF-v1.2",
    "ATIF-v1.3",
    "ATIF-v1.4",
    "ATIF-v1.5",
    "ATIF-v1.6",
    "ATIF-v1.7",
    "ATIF-v1.8",
]
LATEST: Version = "ATIF-v1.8"

Extra = dict[str, Any] | None


@define(kw_only=True)
class MediaSource:
    media_type: str
    path: str
    duration_sec: float | None = None


@define(kw_only=True)
class Part:
    type: Literal["text", "image", "audio"]
    text: str | None = None
    source: MediaSource | None = None

    def __attrs_post_init__(self) -> None:
        needed = "text" if self.type == "text" else "source"
        if getattr(self, needed) is None:
            raise FieldError(f'is missing. A part of type "{self.type}" needs it.', (needed,))


Content = str | list[Part]


@define(kw_only=True)
class ToolCall:
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]
    extra: Extra = None


@define(kw_only=True)
class SubagentRef:
    trajectory_id: str | None = None
    trajectory_path: str | None = None
    session_id: str | None = None
    extra: Extra = None


@define(kw_only=True)
class Result:
    source_call_id: str | None = None
    content: Content | None = None
    subagent_trajectory_ref: list[SubagentRef] | None = None
    extra: Extra = None


@define(kw_only=True)
class Observation:
    results: list[Result]


@define(kw_only=True)
class Metrics:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    prompt_token_ids: list[int] | None = None
    completion_token_ids: list[int] | None = None
    logprobs: list[float] | None = None
    extra: Extra = None


_AGENT_ONLY = ("model_name", "reasoning_effort", "reasoning_content", "tool_calls", "metrics")


@define(kw_only=True)
class Step:
    step_id: int
    source: Literal["system", "user", "agent"]
    message: Content
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_effort: str | float | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    llm_call_count: int | None = None
    is_copied_context: bool | None = None
    extra: Extra = None

    def __attrs_post_init__(self) -> None:
        _check_time(self.timestamp, "timestamp")
        if self.source != "agent":
            for name in _AGENT_ONLY:
                if getattr(self, name) is not None:
                    raise FieldError('belongs only on a step whose source is "agent".', (name,))
        if self.observation and self.tool_calls:
            calls = {None, *(call.tool_call_id for call in self.tool_calls)}
            for index, result in enumerate(self.observation.results):
                if result.source_call_id not in calls:
                    path: FieldPath = ("observation", "results", index, "source_call_id")
                    raise FieldError("must name a tool call of the same step.", path)

    @property
    def time(self) -> datetime | None:
        """When the step happened. ATIF allows a time with no zone."""
        return datetime.fromisoformat(self.timestamp) if self.timestamp else None


@define(kw_only=True)
class Agent:
    name: str
    version: str
    model_name: str | None = None
    tool_definitions: list[dict[str, Any]] | None = None
    extra: Extra = None


@define(kw_only=True)
class FinalMetrics:
    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None
    total_cached_tokens: int | None = None
    total_cost_usd: float | None = None
    total_steps: int | None = None
    extra: Extra = None


@define(kw_only=True)
class RunFacts:
    """`extra.plural`. A trace without it is final, whole and completed."""

    status: Literal["in_progress", "completed", "failed"] = "completed"
    started_at: str | None = None
    ended_at: str | None = None
    error: str | None = None
    # Counts the writes of one trace, so that a late in-progress write can't replace a newer one.
    sequence: int = 0
    dropped_steps: int = 0
    # Those of `answer`, `tags` and `metadata` that were too large to keep.
    dropped_fields: list[str] = Factory(list)
    # The `capture` fields that were turned off.
    not_captured: list[str] = Factory(list)
    # The final answer, kept here too because trimming drops the last steps.
    answer: Any = None
    tags: dict[str, str] = Factory(dict)
    metadata: dict[str, Any] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        _check_time(self.started_at, "started_at")
        _check_time(self.ended_at, "ended_at")

    @property
    def in_progress(self) -> bool:
        return self.status == "in_progress"


@define(kw_only=True)
class Trajectory:
    schema_version: Version
    agent: Agent
    steps: list[Step]
    session_id: str | None = None
    trajectory_id: str | None = None
    notes: str | None = None
    final_metrics: FinalMetrics | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: "list[Trajectory] | None" = None
    extra: Extra = None

    def __attrs_post_init__(self) -> None:
        for index, step in enumerate(self.steps):
            if step.step_id != index + 1:
                problem = f"must be {index + 1}: steps are numbered in order from 1."
                raise FieldError(problem, ("steps", index, "step_id"))
        self.facts()

    def facts(self) -> RunFacts:
        try:
            fields = (self.extra or {}).get("plural", {})
            return codec.structure(fields, RunFacts, ignore_unknown=True)
        except FieldError as error:
            raise FieldError(error.problem, ("extra", "plural", *error.path)) from None

    def all_steps(self) -> Iterator[Step]:
        """Yield this agent's steps, then those of the subagents embedded at any depth."""
        yield from self.steps
        for subagent in self.subagent_trajectories or ():
            yield from subagent.all_steps()


def read(document: Any, *, place: str = "The trace") -> Trajectory:
    """Check a parsed trace. Unknown fields are ignored, as everywhere on the wire."""
    return codec.structure(document, Trajectory, place=place, ignore_unknown=True)


def text_of(content: Content | None) -> str:
    """Return the text of a message or result, leaving out images and audio."""
    if isinstance(content, list):
        return "\n".join(part.text for part in content if part.text is not None)
    return content or ""


def _check_time(text: str | None, field: str) -> None:
    if text is not None:
        try:
            datetime.fromisoformat(text)
        except ValueError:
            raise FieldError("must be a time such as 2027-01-31T09:00:00Z.", (field,)) from None


def error_of(part: Step | Result) -> str | None:
    """Say why a model call or a tool failed, which ATIF has no field for."""
    error = _ours(part, "error")
    return error if isinstance(error, str) else None


def ran(call: ToolCall) -> bool:
    """A call marked as not known to have run may account for an action, but claims none."""
    return _ours(call, "executed") is not False


def _ours(part: Step | ToolCall | Result, name: str) -> Any:
    ours = (part.extra or {}).get("plural")
    return ours.get(name) if isinstance(ours, dict) else None
