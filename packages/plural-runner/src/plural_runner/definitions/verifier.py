"""Verifiers score what Plural observed. They never see the agent's own trace."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from attrs import Factory, field, frozen

from plural.protocol.errors import FieldError
from plural_runner.definitions import fields


@frozen(kw_only=True)
class ObservedAction:
    name: str
    arguments: dict[str, Any]
    observation: Any
    # The agent's mistake: an unknown action, bad arguments or an `ActionError`.
    refused: bool = False
    # Seconds into the episode when it began, and how long it ran.
    at: float = 0
    seconds: float = 0


@frozen(kw_only=True)
class ObservedTask:
    name: str
    instructions: str = ""
    info: Mapping[str, Any] = Factory(dict)
    tags: Sequence[str] = ()


@frozen(kw_only=True)
class ObservedEpisode:
    """What a Verifier's check is given: its own copy, made of JSON's types.

    Attributes:
        answer: What the agent finished with, or None.
        expected: The Task's answer key.
        state: The one App's State; with several Apps, each one's under its name.
    """

    answer: Any = None
    expected: Any = None
    state: Mapping[str, Any] = Factory(dict)
    actions: Sequence[ObservedAction] = ()
    task: ObservedTask = ObservedTask(name="")


@frozen
class VerifierOutput:
    """A *score* from 0 to 1, with any JSON as *evidence* and named numbers as *metrics*."""

    score: float
    evidence: Any = None
    metrics: Mapping[str, float] = Factory(dict)


Check = Callable[[ObservedEpisode], VerifierOutput | float | Awaitable[VerifierOutput | float]]


def _weight(given: float) -> float:
    """So that 1 and 1.0 give a Task the same hash."""
    return float(given) if isinstance(given, int | float) else given


@frozen(kw_only=True, eq=False)
class Verifier:
    """A Trial's score is the mean of its Verifiers' scores, by *weight*."""

    name: str = field(validator=fields.name)
    weight: float = field(default=1, converter=_weight, validator=fields.between(0, 10**9))

    def fault_in_key(self, expected: Any) -> str | None:
        """Say why this Verifier couldn't score against *expected*, before any Trial starts."""
        return None


@frozen(kw_only=True, eq=False)
class DeterministicVerifier(Verifier):
    """Runs *check*, a sync or async function, in a worker. It may return a bare score."""

    check: Check

    def __attrs_post_init__(self) -> None:
        if not callable(self.check):
            raise FieldError("must be a function that takes the episode.", ("check",))

    def fault_in_key(self, expected: Any) -> str | None:
        find_fault = getattr(self.check, "fault_in_key", None)
        return find_fault(expected) if find_fault else None
