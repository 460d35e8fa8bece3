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
    """Where Apps and Verifiers run. Make one with `local`, `sandbox` or `ray`."""

    provider: Literal["local", "sandbox", "ray"] = "local"
    env: tuple[str, ...] = field(default=(), converter=fields.texts)
    memory_mb: int | None = field(default=None, validator=fields.between(64, 10**8))
    network: bool | None = None
    processes: int | None = field(default=None, validator=fields.between(8, 10**6))
    cpus: float | None = field(default=None, validator=fields.between(0.01, 10**4))
    address: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.provider not in ("local", "sandbox", "ray"):
            raise FieldError('must be "local", "sandbox" or "ray".', ("provider",))
        for name in ("network", "processes"):
            if self.provider != "sandbox" and getattr(self, name) is not None:
                raise FieldError("holds only in a sandbox. Set provider to sandbox.", (name,))
        if not isinstance(self.network, bool | None):
            raise FieldError("must be true or false.", ("network",))

    @classmethod
    def local(cls, *, env: Iterable[str] = (), memory_mb: int | None = None) -> "Runtime":
        """Worker processes on this machine, each with up to *memory_mb* for all of its Trials.

        They get the Job's environment variables without its signing and API keys. *env* names
        the ones that an App needs all the same.
        """
        return cls(env=env, memory_mb=memory_mb)

    @classmethod
    def sandbox(
        cls,
        *,
        network: bool = False,
        memory_mb: int | None = None,
        processes: int | None = None,
        env: Iterable[str] = (),
    ) -> "Runtime":
        """A bubblewrap sandbox for each Trial's Apps. Verifiers run outside it.

        Of the Job's environment variables it gets only those that *env* names.
        """
        return cls(
            provider="sandbox", network=network, memory_mb=memory_mb, processes=processes, env=env
        )

    @classmethod
    def ray(
        cls,
        *,
        address: str | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        env: Iterable[str] = (),
    ) -> "Runtime":
        """Workers on a running Ray cluster, each of which reserves *cpus* and *memory_mb*.

        Of the Job's environment variables they get only those that *env* names.
        """
        return cls(provider="ray", address=address, cpus=cpus, memory_mb=memory_mb, env=env)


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
