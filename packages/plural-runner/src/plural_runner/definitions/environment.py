"""An Environment: the Apps of a Task, where they run, and how long an agent has."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from attrs import field, frozen

from plural.protocol import codec
from plural.protocol.errors import FieldError
from plural.protocol.messages import ActionSpec
from plural_runner.definitions import fields
from plural_runner.definitions.app import App, app_name

_YEAR = 365 * 24 * 3600


@frozen(kw_only=True)
class Limits:
    """
    Attributes:
        max_turns: Actions that the agent may take, mistaken ones included.
        max_seconds: From the start of an episode to its deadline.
        grace_seconds: Time left to report a trace and finish once the episode is done.
        call_seconds: Time for one action, `reset` or Verifier; `max_seconds` if not given.
    """

    max_turns: int = field(default=100, validator=fields.between(1, 10**9))
    max_seconds: float = field(default=600, validator=fields.between(0.001, _YEAR))
    grace_seconds: float = field(default=120, validator=fields.between(0, _YEAR))
    call_seconds: float | None = field(default=None, validator=fields.between(0.001, _YEAR))


@frozen(kw_only=True)
class Runtime:
    """Where Apps and Verifiers run."""

    provider: Literal["local"] = "local"
    env: tuple[str, ...] = field(default=(), converter=fields.texts)

    @classmethod
    def local(cls, *, env: Iterable[str] = ()) -> "Runtime":
        """Worker processes on this machine.

        They get the Job's environment variables without its signing and API keys. *env* names
        the ones that an App needs all the same.
        """
        return cls(env=env)


def _apps(given: Iterable[App[Any]]) -> tuple[App[Any], ...]:
    apps = fields.listed(given)
    for app in apps:
        if isinstance(app, type):
            raise FieldError(f"takes instances: write {app.__name__}().", ("apps",))
        if not isinstance(app, App):
            raise FieldError(f"takes Apps, not a {type(app).__name__}.", ("apps",))
    return apps


def _limits(given: Limits | Mapping[str, float]) -> Limits:
    return given if isinstance(given, Limits) else codec.structure(given, Limits, place="limits")


@frozen(kw_only=True, eq=False)
class Environment:
    """With no Apps it is bare, and its Tasks are scored on the answer alone."""

    name: str = field(validator=fields.name)
    description: str = ""
    apps: tuple[App[Any], ...] = field(default=(), converter=_apps)
    runtime: Runtime = field(default=Runtime(), validator=fields.instance(Runtime))
    limits: Limits = field(default=Limits(), converter=_limits)

    def __attrs_post_init__(self) -> None:
        if twice := fields.repeated(map(app_name, self.apps)):
            problem = f'has two Apps named "{twice}". Give one a `name` attribute.'
            raise FieldError(problem, ("apps",))
        if twice := fields.repeated(spec.name for spec in self.actions):
            problem = f'has two actions named "{twice}". Rename one with @action(name=…).'
            raise FieldError(problem, ("apps",))

    @property
    def actions(self) -> list[ActionSpec]:
        from plural_runner.definitions.actions import specs_of

        return [spec for app in self.apps for spec in specs_of(type(app))]


BARE = Environment(name="bare")
