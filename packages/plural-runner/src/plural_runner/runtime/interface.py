"""What a Job needs of a Runtime, wherever that runs."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from attrs import Factory, frozen

from plural_runner.definitions.app import App
from plural_runner.definitions.verifier import Check

# How often a Trial or check may lose its worker and run again. One lost node can cost several:
# until Ray notices the loss, after some 15 s, new workers may fail to start as well.
MOST_DISPLACEMENTS = 8


class RuntimeFaultError(Exception):
    """The Trial's own App or Verifier failed. The message is for the team, never the agent."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class DisplacedError(Exception):
    """The worker was lost, perhaps through another Trial's fault. Run this one again.

    A *suspect* had a call running at the time, so it runs alone next: a second loss is its own.
    """

    def __init__(self, cause: str, *, suspect: bool) -> None:
        super().__init__(cause)
        self.suspect = suspect


@frozen
class Blob:
    """Large JSON that many Trials share, so that it travels to each worker only once."""

    digest: str
    read: Callable[[], bytes]


@frozen
class Program:
    """All of the team's code that a Job runs on one Runtime. Calls name a part by its position."""

    apps: list[tuple[App[Any], ...]]
    checks: list[Check]
    # Answer keys by Task. They never travel: a sandbox refuses an App that holds one.
    keys: dict[str, Any] = Factory(dict)
    # Modules that add their code to another's table, each with that table's name.
    plug_ins: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class Setup:
    """How one Trial's Apps start."""

    apps: int
    # The fields of an `AppTask`, as JSON.
    task: dict[str, Any]
    initial_state: Blob | None
    call_seconds: float


class Acted(NamedTuple):
    observation: Any
    refused: bool
    terminated: bool


class Snapshot(NamedTuple):
    """The State: a small `value`, a `patch` to the base that was offered, or a `new_base`."""

    value: Any
    patch: Any
    new_base: str | None


class Checked(NamedTuple):
    score: float
    evidence: Any
    metrics: dict[str, float]
    output: str


class Host(Protocol):
    """One Trial's Apps, after `reset`. Calls raise `RuntimeFaultError` or `DisplacedError`."""

    first_observation: Any
    terminated: bool

    @property
    def output(self) -> str:
        """What the Apps have printed."""

    async def act(self, name: str, arguments: dict[str, Any]) -> Acted: ...

    async def snapshot(self, base: Blob | None) -> Snapshot: ...

    def release(self) -> None: ...


class Workers(Protocol):
    """Made with a `Program`, and starting up from then on."""

    async def ready(self) -> None:
        """Raise `InputError` if the program can't run here, before any agent is called."""

    async def open(self, setup: Setup, *, alone: bool) -> Host: ...

    async def check(
        self, check: int, episode: dict[str, Any], base: Blob | None, seconds: float
    ) -> Checked:
        """Run one Verifier. Only `RuntimeFaultError` is raised: a displaced check is repeated."""

    async def stop(self) -> None:
        """Leave no process behind."""
