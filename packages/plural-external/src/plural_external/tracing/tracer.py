"""Start runs under one config."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from plural.protocol.errors import FieldError
from plural.protocol.text import suggest
from plural_external.tracing import values
from plural_external.tracing.patterns import Pattern
from plural_external.tracing.privacy import Policy
from plural_external.tracing.recording import Recording
from plural_external.tracing.run import Run, current_run
from plural_external.tracing.schedule import Schedule

if TYPE_CHECKING:
    from plural_external.config import Config

FLUSH_SECONDS = 10.0


class Tracer:
    """Traces an agent under *config*: a file's path, or by default `plural-agent.yaml`.

    Raises:
        InputError: The config is wrong, or production tracing is on and has no API key.
    """

    def __init__(self, config: "Config | str | os.PathLike[str] | None" = None) -> None:
        import attrs

        from plural_external.config import Config, load
        from plural_external.tracing.writer import Writer

        self.config = config if isinstance(config, Config) else load(config)
        agent, tracing = self.config.agent, self.config.tracing
        self._agent = {"name": agent.name, "version": agent.version or "unknown"}
        if agent.model:
            self._agent["model_name"] = agent.model
        self._capture: dict[str, bool] = attrs.asdict(tracing.capture)
        self._schedule = Schedule.parse(tracing.flush)
        self.policy = Policy(
            self._off({}), tuple(map(Pattern, tracing.redact)), frozenset(self.config.secrets())
        )
        self.writer = Writer(self.config)

    @property
    def agent_version(self) -> str | None:
        return self.config.agent.version

    @property
    def dropped(self) -> int:
        """How many finished traces this process has failed to deliver."""
        return self.writer.dropped

    def run(
        self,
        input: Any = None,
        *,
        flush: str | None = None,
        capture: Mapping[str, bool] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Run:
        """Start a run. *flush*, *capture* and *tags* change the config for this run only.

        Inside an episode it records into the episode's trace, where *capture* can only hide more.

        Raises:
            InputError: *flush* or *capture* is mistyped.
        """
        schedule = self._schedule if flush is None else Schedule.parse(flush)
        policy = replace(self.policy, off=self._off(capture)) if capture else self.policy
        if (host := current_run()) and host.in_episode:
            host.recording.policy |= policy
            return host.guest()
        recording = self._recording(policy, tags)
        rate = self.config.tracing.sample_rate
        # The id is random already, and drawing on it leaves the agent's seeded `random` alone.
        sampled = int(recording.id[:13], 16) < rate * 16**13
        return self._start(recording, schedule, input, self.config.traces_production and sampled)

    def episode_run(
        self,
        *,
        input: str,
        secrets: Sequence[str],
        actions: Collection[str],
        send: Callable[[bytes], None],
    ) -> Run:
        """Start the run of an episode, which is never sampled and never goes to the hub.

        *send* gets each in-progress trace, on the writer's thread, and must not block. The caller
        sends the final one, from `Run.document`.
        """
        recording = self._recording(self.policy | Policy(secrets=frozenset(filter(None, secrets))))
        recording.actions, recording.send = frozenset(actions), send
        return self._start(recording, self._schedule, input, self.config.tracing.enabled)

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Wait for the finished runs to be sent. Return False if any is left or was dropped."""
        return self.writer.flush(timeout)

    def _recording(self, policy: Policy, tags: Mapping[str, str] | None = None) -> Recording:
        tracing = self.config.tracing
        extra = {values.text(name): values.text(value) for name, value in (tags or {}).items()}
        return Recording(
            agent=self._agent,
            policy=policy,
            max_bytes=tracing.max_trace_bytes,
            tags=tracing.tags | extra,
        )

    def _start(self, recording: Recording, schedule: Schedule, input: Any, traced: bool) -> Run:
        run = Run(self, recording, schedule, traced=traced)
        run.input(input)
        if traced and schedule.seconds:
            self.writer.repeat(recording, schedule.seconds)
        return run

    def _off(self, changes: Mapping[str, bool]) -> frozenset[str]:
        for name, captured in changes.items():
            if name not in self._capture:
                problem = f"isn't a known field. {suggest(str(name), self._capture)}"
                raise FieldError(problem, ("capture", str(name)))
            if not isinstance(captured, bool):
                raise FieldError("must be True or False.", ("capture", name))
        return frozenset(name for name, on in {**self._capture, **changes}.items() if not on)


# By whether it has a file. `setdefault` picks one if threads race, with no lock to fork.
_shared: dict[bool, Tracer] = {}


def has_config_file() -> bool:
    from plural_external import config

    return True in _shared or config.find() is not None


def tracer() -> Tracer:
    """Return the process's tracer for `plural-agent.yaml`, which is read once.

    Inside an episode with no such file, return the episode's.

    Raises:
        InputError: There is no config, or it can't be used.
    """
    if True in _shared:
        return _shared[True]
    if (run := current_run()) and run.in_episode and not has_config_file():
        return run.tracer
    return _shared.setdefault(True, Tracer())


def episode_tracer() -> Tracer:
    """Return `tracer()`, or with no config file one that traces only episodes, and less of them."""
    from plural_external import config

    if has_config_file():
        return tracer()
    return _shared.get(False) or _shared.setdefault(False, Tracer(config.without_file()))
