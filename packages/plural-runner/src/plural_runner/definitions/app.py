"""Apps: what an agent acts on. Each Trial gets its own copy of each, with a fresh State."""

import copy
import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, dataclass_transform, overload

from plural.protocol.errors import InputError
from plural_runner.definitions.copies import fresh_copy

_UNCHANGING = (type(None), str, bytes, int, float, enum.Enum, property)


class ActionError(Exception):
    """Raise this in an action when the agent made a mistake.

    The agent sees the message and loses a turn. Any other exception is the App's own fault: the
    agent never sees it, and the Trial gets no score.
    """


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
class State:
    """What an App remembers and Verifiers read. Declare fields as in a dataclass.

    A default such as `[]` is copied for each Trial. Values must be writable as JSON.
    """

    def __init_subclass__(cls) -> None:
        factories: dict[str, Any] = {}
        annotations = inspect.get_annotations(cls)
        for name, value in vars(cls).items():
            is_data = not (callable(value) or hasattr(value, "__get__"))
            if is_data and not (name in annotations or name.startswith("_") or name.isupper()):
                raise InputError(
                    f"{cls.__name__}.{name} has no type, so it isn't a field of the State. "
                    f"Write it as `{name}: {type(value).__name__} = …`."
                )
        for name, annotation in annotations.items():
            default = vars(cls).get(name)
            if isinstance(default, dataclasses.Field):
                factories[name] = copy.copy(default)
            elif not isinstance(default, _UNCHANGING) and "ClassVar" not in str(annotation):
                fresh = functools.partial(fresh_copy, default)
                factories[name] = dataclasses.field(default_factory=fresh)
                setattr(cls, name, copy.copy(factories[name]))
        dataclasses.dataclass(cls, kw_only=True)
        # Put back, so that a subclass that is also decorated with @dataclass keeps its defaults.
        for name, field in factories.items():
            setattr(cls, name, field)


@dataclasses.dataclass(frozen=True)
class AppTask:
    """What an App may know of its Task: no more than the agent does."""

    name: str
    instructions: str
    info: Mapping[str, Any]
    # By the name that the agent uses, such as "task-resources/plan.pdf".
    files: Mapping[str, Path]


S = TypeVar("S", bound=State)
F = TypeVar("F", bound=Callable[..., Any])


class App(Generic[S]):
    """Subclass as `App[YourState]`, and mark methods with `@action`.

    All of one Trial's calls run on one thread, one at a time. `state` and `task` are set just
    before `reset`. The App's name is its class's, unless it has a `name` attribute.
    """

    state: S
    task: AppTask

    def reset(self) -> Any:
        """Prepare for an episode. What this returns is the agent's first observation."""

    def terminated(self) -> bool:
        """Say whether the episode takes no more actions. Asked after each one."""
        return False


@overload
def action(method: F, /) -> F: ...
@overload
def action(name: str, /) -> Callable[[F], F]: ...
@overload
def action(*, name: str | None = None) -> Callable[[F], F]: ...
def action(method: Any = None, /, *, name: str | None = None) -> Any:
    """Offer a method, sync or async, to the agent.

    Its docstring and annotations become the description and the JSON Schema that the agent sees.
    """
    if isinstance(method, str):
        return action(name=method)

    def mark(marked: Any) -> Any:
        marked.action_name = name or marked.__name__
        return marked

    return mark(method) if method else mark


def app_name(app: App[Any]) -> str:
    name = getattr(app, "name", None)
    return name if isinstance(name, str) else type(app).__name__
