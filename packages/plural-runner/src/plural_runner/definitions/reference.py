"""A Task's reference solution, which `plural validate` plays and no agent ever sees."""

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import field, frozen

from plural.protocol.errors import FieldError
from plural_runner.definitions import fields, values

Step = tuple[str, Mapping[str, Any]]


def _answer(given: Any) -> Any:
    return values.plain(given, "answer")


def _steps(given: Iterable[str | Step | Mapping[str, Any]]) -> tuple[Step, ...]:
    steps: list[Step] = []
    for position, step in enumerate(values.plain(fields.listed(given), "actions")):
        pair = [*step.items()] if isinstance(step, dict) else [step]
        match pair:
            case [str(name)] | [[str(name), None]]:
                steps.append((name, {}))
            case [[str(name), dict(arguments)]]:
                steps.append((name, arguments))
            case _:
                problem = 'must be one action and its arguments, such as {"submit": {"doors": 12}}.'
                raise FieldError(problem, ("actions", position))
    return tuple(steps)


@frozen(kw_only=True)
class Reference:
    """Take *actions* in order, each a name with its arguments, then finish with *answer*."""

    actions: tuple[Step, ...] = field(default=(), converter=_steps)
    answer: Any = field(default=None, converter=_answer)
