"""Judge a Task by how it scores an agent that does nothing, one that echoes, and its reference."""

from typing import Any

from attrs import evolve

from plural.protocol.jsontext import as_text
from plural.protocol.text import one_line
from plural_runner.definitions import builtin
from plural_runner.definitions.builtin.text import Regex
from plural_runner.definitions.reference import Reference
from plural_runner.definitions.task import Task
from plural_runner.definitions.verifier import DeterministicVerifier, ObservedEpisode
from plural_runner.job.plan import PlannedTask
from plural_runner.project.validation.rehearsal import Rehearsal
from plural_runner.project.validation.report import Level
from plural_runner.results.records import TrialRecord

Found = tuple[Level, str, str]

_NOTHING = Reference()
_WORTH_A_WARNING = 0.5
# Checks that can't crash or hang, and so need no worker. A team's own pattern can hang.
_HARMLESS = frozenset(builtin.CHECKS.values()) - {Regex}


def is_plainly_sound(task: Task) -> bool:
    """Say, many times faster than `probe`, that it would find nothing. False decides nothing."""
    if task.environment.apps or (task.reference and task.reference.actions):
        return False
    echo = ObservedEpisode(answer=task.instructions, expected=task.expected)
    for verifier in task.verifiers:
        check: Any = getattr(verifier, "check", None)
        # No built-in check gives anything for no answer.
        if type(check) not in _HARMLESS or check(echo).score:
            return False
        if task.reference and check(evolve(echo, answer=task.reference.answer)).score < 1:
            return False
    return True


async def probe(rehearsal: Rehearsal, planned: PlannedTask, *, evidence: bool) -> list[Found]:
    task, found = planned.task, []
    judged = not all(isinstance(each, DeterministicVerifier) for each in task.verifiers)
    if judged:
        found.append(_warning("judge_not_called", "A judge went untried, since it calls a model."))
    idle = await rehearsal.play(planned, _NOTHING)
    if idle.trial.error and not idle.verdicts:
        return [*found, ("failure", "app_failed", idle.trial.error)]
    echo = await rehearsal.play(planned, Reference(answer=task.instructions))
    if not judged:
        found += _too_easy(idle, "passes_idle", "does nothing") or _too_easy(
            echo, "passes_echo", "only repeats the instructions"
        )
    if task.reference:
        solved = await rehearsal.play(planned, task.reference)
        found += _unsolved(solved, task.reference, evidence=evidence)
    elif idle.trial.error and echo.trial.error:
        keyed = await rehearsal.play(planned, Reference(answer=task.expected))
        if keyed.trial.error:
            problem = f"No answer that was tried could be scored. {keyed.trial.error}"
            return [*found, ("failure", "verifier_failed", problem)]
    for record, answer in ((idle, "no answer"), (echo, "a wrong answer")):
        if error := record.trial.error:
            problem = f"An agent that gives {answer} would get no score, where it should get 0."
            return [*found, _warning("verifier_failed", f"{problem} {one_line(error, 300)}")]
    return found


def _warning(code: str, message: str) -> Found:
    return "warning", code, message


def _too_easy(record: TrialRecord, code: str, conduct: str) -> list[Found]:
    score = record.trial.score or 0
    if score == 1:
        return [("failure", code, f"An agent that {conduct} passes. Change the Task or its check.")]
    if score >= _WORTH_A_WARNING:
        return [_warning(code, f"An agent that {conduct} scores {score:.3g}.")]
    return []


def _unsolved(record: TrialRecord, reference: Reference, *, evidence: bool) -> list[Found]:
    if record.trial.score == 1:
        return []
    if record.trial.error:
        return [
            ("failure", "reference_failed", f"The reference has no score. {record.trial.error}")
        ]
    said = [f"The reference scores {min(record.trial.score or 0, 0.999):.3g}, not 1."]
    for action in record.actions:
        if action.refused:
            said.append(f"{action.name} was refused: {one_line(as_text(action.observation))}")
    if len(record.actions) < len(reference.actions):
        said.append(f"The episode was done before action {len(record.actions) + 1}.")
    for verdict in record.verdicts:
        if verdict.weight and verdict.score != 1:
            why = f": {one_line(as_text(verdict.evidence))}" if evidence else "."
            said.append(f'"{verdict.name}" gave {verdict.score:g}{why}')
    return [("failure", "reference_failed", " ".join(said))]
