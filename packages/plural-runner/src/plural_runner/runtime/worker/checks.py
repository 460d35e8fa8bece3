"""Run one Verifier's check, and hold it to the rules for a score."""

import math
from typing import Any

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural_runner.definitions.verifier import (
    Check,
    ObservedAction,
    ObservedEpisode,
    ObservedTask,
    VerifierOutput,
)
from plural_runner.results import patch
from plural_runner.runtime.worker.lanes import settled


def run(check: Check, episode: dict[str, Any], base: bytes | None) -> list[Any]:
    """With a *base*, the episode's `state` is a patch to it."""
    state = episode["state"]
    observed = ObservedEpisode(
        answer=episode["answer"],
        expected=episode["expected"],
        state=state if base is None else patch.apply(jsontext.loads(base), state),
        actions=[ObservedAction(**action) for action in episode["actions"]],
        task=ObservedTask(**episode["task"]),
    )
    result = settled(check(observed))
    output = result if isinstance(result, VerifierOutput) else VerifierOutput(result)
    score = _number(output.score, "the score")
    if not 0 <= score <= 1:
        raise InputError(f"the score must be from 0 to 1, not {score}.")
    metrics = {str(name): _number(n, f'the metric "{name}"') for name, n in output.metrics.items()}
    return [score, output.evidence, metrics]


def _number(value: Any, what: str) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise InputError(f"{what} must be a number, not {value!r}. Return VerifierOutput(score=…).")
    return float(value)
