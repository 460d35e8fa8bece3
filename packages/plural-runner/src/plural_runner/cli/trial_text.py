"""One Trial, as the terminal shows it."""

from typing import Any

from plural.protocol import atif, jsontext
from plural.protocol.text import counted, one_line, shorten
from plural_runner.cli.terminal import say
from plural_runner.results.detail import TrialDetail
from plural_runner.results.records import GatewayUsage, Usage
from plural_runner.results.wording import score

_SHOWN_CHARS = 600


class TrialPrinter:
    def __init__(self, detail: TrialDetail, *, full: bool) -> None:
        self._detail, self._record, self._full = detail, detail.record, full

    def print(self) -> None:
        self._overview()
        self._observed()
        self._own_trace()
        if self._record.output:
            say("\nPrinted by Apps and Verifiers", bold=True)
            say("  " + self._record.output.rstrip().replace("\n", "\n  "))

    def _line(self, label: str, value: Any) -> None:
        print_line(label, value, full=self._full)

    def _overview(self) -> None:
        trial, agent = self._record.trial, self._detail.agent
        say(f"Trial {trial.trial_id}", bold=True)
        self._line("Task", f"{trial.task}, attempt {trial.attempt}")
        self._line("Agent", f"{agent.name} {agent.version}{' (External)' * agent.external}")
        self._line("Status", trial.status + ", run again on request" * trial.rerun)
        self._line("Score", score(trial.score))
        if trial.error:
            self._line("Error", trial.error)
        for verdict in self._record.verdicts:
            said = verdict.error or verdict.evidence
            details = "" if said is None else f": {jsontext.as_text(said)}"
            self._line("Verifier", f"{verdict.name} {score(verdict.score)}{details}")
        for name, value in (trial.metrics or {}).items():
            self._line("Metric", f"{name} {value:g}")
        if trial.gateway:
            self._line("Usage", f"observed: {_observed_usage(trial.gateway)}")
        if trial.usage:
            self._line("Usage", f"self-reported: {', '.join(_spending(trial.usage))}")
        for finding in (*trial.integrity, *trial.not_checked):
            label = "Finding" if finding in trial.integrity else "Unchecked"
            self._line(label, f"{finding.code}: {finding.message}")
        if trial.executions > 1:
            for number, execution in enumerate(self._record.executions, 1):
                note = execution.note or "This one counts."
                self._line("Execution", f"{number} of {trial.executions}: {note}")

    def _observed(self) -> None:
        record = self._record
        say("\nObserved by Plural", bold=True)
        self._line("Task", self._detail.task.instructions)
        if record.first_observation is not None:
            self._line("First saw", record.first_observation)
        for number, action in enumerate(record.actions, 1):
            self._line(f"Action {number}", _call(action.name, action.arguments))
            self._line("  refused" if action.refused else "  returned", action.observation)
        self._line("Answer", "(none)" if record.answer is None else record.answer)

    def _own_trace(self) -> None:
        say("\nAgent's own trace (self-reported)", bold=True)
        if (trace := self._detail.trace) is None:
            lost = "  (its file is missing or damaged)"
            return say(lost if self._record.has_trace else "  (none)")
        print_steps(trace, full=self._full)


def print_line(label: str, value: Any, *, full: bool) -> None:
    """Indent every line of *value*, so that it can't pass for a heading of ours."""
    text = jsontext.as_text(value)
    text = text if full else shorten(text, _SHOWN_CHARS)
    say((f"  {label:<11} " + text.replace("\n", "\n" + " " * 14)).rstrip())


def print_steps(trace: atif.Trajectory, *, full: bool) -> None:
    speaker = None
    for step in trace.all_steps():
        if step.reasoning_content:
            print_line("reasoning", step.reasoning_content, full=full)
        # With no line of its own, an agent's call would read as the last speaker's.
        if (text := atif.text_of(step.message)) or step.source != speaker:
            print_line(speaker := step.source, text, full=full)
        if error := atif.error_of(step):
            print_line("  error", error, full=full)
        for call in step.tool_calls or ():
            print_line("  calls", _call(call.function_name, call.arguments), full=full)
        for result in step.observation.results if step.observation else ():
            print_line("  result", atif.text_of(result.content), full=full)
    if error := trace.facts().error:
        print_line("failed", error, full=full)


def _spending(usage: Usage | GatewayUsage) -> list[str]:
    tokens = {"prompt token": usage.prompt_tokens, "completion token": usage.completion_tokens}
    parts = [counted(count, noun) for noun, count in tokens.items() if count is not None]
    return parts if usage.cost_usd is None else [*parts, f"${usage.cost_usd:,.6f}"]


def _observed_usage(usage: GatewayUsage) -> str:
    troubles = {"estimated": usage.estimated_calls, "failed": usage.failed_calls}
    notes = [f"{counted(count, 'call')} {word}" for word, count in troubles.items() if count]
    spent = ["budget spent"] * usage.budget_spent
    return ", ".join([counted(usage.calls, "call"), *_spending(usage), *notes, *spent])


def _call(name: str, arguments: dict[str, Any]) -> str:
    return f"{one_line(name)} {jsontext.as_text(arguments)}"
