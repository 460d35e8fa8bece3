"""A Job's Trials for other tools: rows of CSV or JSON, and the observed episodes as ATIF.

Unlike the reports, these are for the team itself, and rows hold keys and evidence.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from attrs import frozen

from plural.protocol import atif, codec, jsontext
from plural.protocol.text import printable, shorten
from plural_runner.results.records import AgentRecord, JobRecord, TaskRecord, TrialRecord, timestamp
from plural_runner.results.sheets import not_in_plan
from plural_runner.results.summary import trial_json

FORMAT = 1
COLUMNS = (
    *("trial_id", "task", "tags", "agent", "version", "attempt", "status", "score", "seconds"),
    *("answer", "expected", "error", "integrity", "executions", "rerun", "verifiers"),
    *("self_reported_prompt_tokens", "self_reported_completion_tokens", "self_reported_cost_usd"),
)
# Excel spills a longer cell into the rows below.
_CELL_CHARACTERS = 32_000
_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


@frozen
class Exported:
    job: JobRecord
    agent: AgentRecord
    task: TaskRecord
    record: TrialRecord

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "format": FORMAT,
            "job_id": self.job.job_id,
            **trial_json(record.trial),
            "version": self.agent.version,
            "revision": self.agent.revision,
            "task_hash": self.task.hash,
            "tags": self.task.tags or [],
            "answer": record.answer,
            "expected": self.task.expected,
            "verifiers": codec.unstructure(record.verdicts),
            "self_reported": codec.unstructure(record.trial.usage),
        }

    def cells(self) -> list[Any]:
        fields = self.to_json()
        fields["tags"] = ", ".join(fields["tags"])
        fields["integrity"] = ", ".join(finding["code"] for finding in fields["integrity"])
        for name, value in (fields["self_reported"] or {}).items():
            fields[f"self_reported_{name}"] = value
        return [_cell(fields.get(column)) for column in COLUMNS]

    def trajectory(self) -> atif.Trajectory:
        """Tell the episode as Plural saw it. Nothing here comes from the agent's own trace."""
        trial, agent = self.record.trial, self.agent
        outcome = {"task": trial.task, "status": trial.status, "score": trial.score}
        return atif.Trajectory(
            schema_version=atif.LATEST,
            session_id=trial.episode_id or trial.trial_id,
            trajectory_id=trial.trial_id,
            agent=atif.Agent(name=agent.name, version=agent.version, model_name=agent.model),
            steps=[atif.Step(step_id=n, **step) for n, step in enumerate(self._steps(), 1)],
            notes="Observed by Plural. This is not the agent's own trace.",
            extra={"trial": {"job_id": self.job.job_id, "attempt": trial.attempt, **outcome}},
        )

    def _steps(self) -> Iterator[dict[str, Any]]:
        record, task = self.record, self.task
        last = record.executions[-1] if record.executions else None
        began = last and datetime.fromisoformat(last.started_at).timestamp()

        def step(source: str, message: Any, at: float, **fields: Any) -> dict[str, Any]:
            time = timestamp(began + at) if began else None
            text = jsontext.as_text(message)
            return {"source": source, "message": text, "timestamp": time, **fields}

        given = {"info": task.info or {}, "files": list(task.files or ())}
        yield step("user", task.instructions, 0, extra=given)
        if record.first_observation is not None:
            yield step("system", record.first_observation, 0)
        for number, action in enumerate(record.actions, 1):
            call = atif.ToolCall(
                tool_call_id=f"action-{number}",
                function_name=action.name,
                arguments=action.arguments,
            )
            result = atif.Result(
                source_call_id=call.tool_call_id,
                content=jsontext.as_text(action.observation),
                extra={"refused": True} if action.refused else None,
            )
            seen = atif.Observation(results=[result])
            yield step("agent", "", action.at, tool_calls=[call], observation=seen)
        if record.answer is not None:
            yield step("agent", record.answer, record.trial.seconds or 0)


def exported(
    job: JobRecord, tasks: Iterable[TaskRecord], records: Iterable[TrialRecord]
) -> Iterator[Exported]:
    agents, by_name = {each.name: each for each in job.agents}, {each.name: each for each in tasks}
    for record in records:
        agent, task = agents.get(record.trial.agent), by_name.get(record.trial.task)
        if agent is None or task is None:
            raise not_in_plan(record.trial)
        yield Exported(job, agent, task, record)


def csv_lines(trials: Iterable[Exported]) -> list[bytes]:
    """Return the header, and the rows in the order of the plan."""
    rows = {trial.record.trial.trial_id: _csv_line(trial.cells()) for trial in trials}
    return [_csv_line(COLUMNS), *(rows[key] for key in sorted(rows, key=lambda x: (len(x), x)))]


def _csv_line(cells: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def _cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would work out."""
    if value is None or type(value) in (int, float):
        return value
    text = jsontext.as_text(value)
    if not text.isprintable():
        text = printable(text.replace("\r\n", "\n"))
    text = shorten(text, _CELL_CHARACTERS)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
