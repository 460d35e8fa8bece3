"""The App host: one Trial's own Apps and their State."""

from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any

import orjson

from plural.protocol import codec, jsontext, limits
from plural.protocol.errors import FieldError, InputError
from plural_runner.definitions import values
from plural_runner.definitions.actions import (
    Action,
    actions_of,
    initial_states,
    per_class,
    state_class,
)
from plural_runner.definitions.app import ActionError, App, AppTask, app_name
from plural_runner.definitions.code import is_theirs
from plural_runner.definitions.copies import fresh_copy
from plural_runner.runtime.worker import OBSERVATION_BYTES, snapshots
from plural_runner.runtime.worker.lanes import settled


class AppHost:
    def __init__(self) -> None:
        self._apps: list[App[Any]] = []
        self._actions: dict[str, tuple[App[Any], Action]] = {}
        self._paged = ""

    def open(
        self, templates: tuple[App[Any], ...], task: dict[str, Any], initial_state: bytes | None
    ) -> list[Any]:
        """Return the first observation, and whether the episode is already over."""
        self._apps = list(fresh_copy(templates))
        given = jsontext.loads(initial_state) if initial_state else {}
        task["files"] = {name: Path(path) for name, path in task["files"].items()}
        # By the original's id, so that Apps which share one go on sharing it.
        copies: dict[int, Any] = {}
        for app, fields in zip(self._apps, initial_states(templates, given), strict=True):
            for name in _shared_containers(type(app)):
                if id(original := getattr(type(app), name)) not in copies:
                    copies[id(original)] = fresh_copy(original)
                vars(app).setdefault(name, copies[id(original)])
            if "state" in vars(app):
                vars(app.state).update(fields)
            else:
                app.state = state_class(type(app))(**fields)
            if not hasattr(app, "task"):
                app.task = AppTask(**task)
            self._actions |= {action.name: (app, action) for action in actions_of(type(app))}
        seen = {app_name(app): settled(app.reset()) for app in self._apps}
        if len(seen) == 1:
            (observation,) = seen.values()
        else:
            observation = {name: each for name, each in seen.items() if each is not None} or None
        return [_observation(observation), self._terminated()]

    def act(self, name: str, arguments: dict[str, Any]) -> list[Any]:
        """Return the observation, whether the action was refused, and whether it is over."""
        app, action = self._actions[name]
        try:
            try:
                typed: Any = codec.structure(arguments, action.arguments)
            except FieldError as error:
                raise ActionError(f'Bad arguments for "{name}": {error}') from None
            observation, refused = settled(getattr(app, action.method)(**typed)), False
        except ActionError as error:
            observation, refused = {"error": str(error)}, True
        return [_observation(observation), refused, self._terminated()]

    def snapshot(self, base: bytes | None) -> list[Any]:
        """Return the fields of a `Snapshot`."""
        return snapshots.take(self._state(), base)

    def page(self, start: int, length: int) -> str:
        """Return part of the State's JSON, as it was when the first part was asked for."""
        if start == 0:
            self._paged = snapshots.encode(self._state()).decode()
        return self._paged[start : start + length]

    def _state(self) -> dict[str, Any]:
        states = {app_name(app): _public(app.state) for app in self._apps}
        return states if len(states) > 1 else next(iter(states.values()))

    def release(self) -> None:
        """Drop the Apps on their own thread, where thread-bound objects must be closed."""
        self._apps, self._actions = [], {}

    def _terminated(self) -> bool:
        return any(settled(app.terminated()) for app in self._apps)


def _observation(value: Any) -> orjson.Fragment:
    encoded = values.encode(value)
    if len(encoded) > OBSERVATION_BYTES:
        raise InputError(f"it returned over {OBSERVATION_BYTES:,} bytes. Return a page at a time.")
    if len(encoded) > 2 * limits.NESTING:
        jsontext.parse(encoded, what="what it returned", limit=OBSERVATION_BYTES)
    return orjson.Fragment(encoded)


def _public(state: object) -> dict[str, Any]:
    return {name: value for name, value in vars(state).items() if not name.startswith("_")}


@per_class
def _shared_containers(app: type) -> list[str]:
    """Name class attributes such as `seen = []`, which would carry over from Trial to Trial."""
    members = {name: each for owner in app.__mro__[::-1] for name, each in vars(owner).items()}
    return [name for name, each in members.items() if not name.startswith("__") and _is_data(each)]


def _is_data(value: Any) -> bool:
    """A library's client, or an object of the team's that can't be copied, stays shared."""
    if isinstance(value, MutableSequence | MutableMapping | MutableSet):
        return True
    is_plain = isinstance(value, tuple | SimpleNamespace | Iterator | Random)
    if not (is_plain or hasattr(type(value), "__array__")) and (
        callable(value) or hasattr(value, "__get__") or not is_theirs(type(value).__module__)
    ):
        return False
    try:
        fresh_copy(value)
    except Exception:
        return False
    return True
