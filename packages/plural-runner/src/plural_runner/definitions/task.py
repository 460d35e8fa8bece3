"""Tasks, and Benchmarks of them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import field, frozen

from plural.protocol import jsontext, limits
from plural.protocol.errors import FieldError, FieldPath
from plural_runner.definitions import fields, values
from plural_runner.definitions.app import State
from plural_runner.definitions.builtin import by_name
from plural_runner.definitions.environment import BARE, Environment
from plural_runner.definitions.reference import Reference
from plural_runner.definitions.resource import Resource
from plural_runner.definitions.verifier import Verifier

# Matched without case, spaces or punctuation, so that "Answer Key" and "groundTruth" count.
_ANSWER_KEY = re.compile(
    r"(answer(key)?|expected|solution|groundtruth|gold(en)?|score"
    r"|(correct|expected|gold(en)?|reference|groundtruth|true|right|final)(answer|solution)"
    r"|(expected|gold(en)?|correct)(output|result|value|label|response))s?"
)


def checked_verifiers(given: Iterable[Verifier | str]) -> tuple[Verifier, ...]:
    verifiers = tuple([by_name(v) if isinstance(v, str) else v for v in fields.listed(given)])
    for verifier in verifiers:
        if not isinstance(verifier, Verifier):
            problem = "takes Verifiers. Wrap a function: DeterministicVerifier(name=…, check=…)."
            raise FieldError(problem, ("verifiers",))
    if not any(verifier.weight for verifier in verifiers):
        raise FieldError("needs a Verifier with a weight above 0, such as exact.", ("verifiers",))
    if len(verifiers) > 1 and (twice := fields.repeated(v.name for v in verifiers)):
        raise FieldError(f'has "{twice}" twice. Remove or rename one.', ("verifiers",))
    return verifiers


def _resources(given: Iterable[Resource]) -> tuple[Resource, ...]:
    if not given:
        return ()
    resources = fields.listed(given)
    if not all(isinstance(resource, Resource) for resource in resources):
        raise FieldError("takes Resources, such as Resource.from_file(PATH).", ("resources",))
    if twice := fields.repeated(resource.name for resource in resources):
        raise FieldError(f'has two files named "{twice}". Rename one.', ("resources",))
    return resources


def _info(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if not given:
        return {}
    info = values.plain(given, "info")
    if not isinstance(info, dict) or jsontext.is_deeper(info, limits.NESTING):
        raise FieldError(f"must be a mapping, at most {limits.NESTING} levels deep.", ("info",))
    refuse_answer_keys(info, ("info",))
    return info


def refuse_answer_keys(value: Any, path: FieldPath) -> None:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and _ANSWER_KEY.fullmatch(re.sub(r"[\W_]", "", key.lower())):
                raise FieldError(
                    "looks like an answer key, and info is sent to the agent. "
                    "Move it to expected, or rename it.",
                    (*path, key),
                )
            refuse_answer_keys(child, (*path, key))


def _state(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Not copied: many Tasks may share one large value."""
    if isinstance(given, State):
        return vars(given)
    if not isinstance(given, dict | Mapping):
        raise FieldError("must be a mapping of the State's fields.", ("initial_state",))
    return given


def _expected(given: Any) -> Any:
    return values.plain(given, "expected")


def _reference(given: Any) -> Reference | None:
    if callable(given):
        raise FieldError("takes an answer, or Reference(actions=…, answer=…).", ("reference",))
    return given if given is None or isinstance(given, Reference) else Reference(answer=given)


@frozen(kw_only=True, eq=False)
class Task:
    """One thing for an agent to do. Only the name, instructions, info and resources reach it.

    Attributes:
        verifiers: Verifiers, or the names of built-in ones.
        expected: The answer key, which Verifiers read as `episode.expected`.
        initial_state: Values for the App's State; with several Apps, each one's under its name.
        reference: A `Reference`, or just an answer, that `plural validate` expects to score 1.
    """

    name: str = field(validator=fields.name)
    instructions: str = field(validator=fields.text)
    verifiers: tuple[Verifier, ...] = field(converter=checked_verifiers)
    environment: Environment = field(default=BARE, validator=fields.instance(Environment))
    resources: tuple[Resource, ...] = field(default=(), converter=_resources)
    info: Mapping[str, Any] = field(factory=dict, converter=_info)
    expected: Any = field(default=None, converter=_expected, repr=False)
    initial_state: Mapping[str, Any] = field(factory=dict, converter=_state, repr=False)
    tags: tuple[str, ...] = field(default=(), converter=fields.tags)
    reference: Reference | None = field(default=None, converter=_reference, repr=False)

    def __attrs_post_init__(self) -> None:
        for verifier in self.verifiers:
            if fault := verifier.fault_in_key(self.expected):
                problem = f'{fault}, so "{verifier.name}" has no answer key to score against.'
                problem += " Correct it, or choose another Verifier."
                raise FieldError(problem, ("expected",))
        if self.initial_state and not self.environment.apps:
            raise FieldError("needs an Environment with an App.", ("initial_state",))


def _tasks(given: Iterable[Task]) -> tuple[Task, ...]:
    tasks = fields.listed(given)
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise FieldError("must hold one Task or more, and nothing else.", ("tasks",))
    if twice := fields.repeated(task.name for task in tasks):
        raise FieldError(f'has two Tasks named "{twice}". Rename one.', ("tasks",))
    return tasks


@frozen(kw_only=True, eq=False)
class Benchmark:
    name: str = field(validator=fields.name)
    tasks: tuple[Task, ...] = field(converter=_tasks, repr=False)
    description: str = ""
