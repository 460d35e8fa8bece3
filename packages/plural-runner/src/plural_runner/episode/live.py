"""A running episode: its rules joined to its Apps and the clock. Every door leads here."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from plural.protocol import atif
from plural.protocol.errors import FieldError, InputError
from plural.protocol.messages import ActionSpec, Finish
from plural.protocol.text import one_line
from plural_runner.definitions.environment import Limits
from plural_runner.definitions.verifier import ObservedAction
from plural_runner.episode import first_reply
from plural_runner.episode.allowance import Allowance
from plural_runner.episode.rules import EpisodeRules, RefusalError, dead_token
from plural_runner.episode.tokens import Mask
from plural_runner.runtime.interface import Acted, DisplacedError, Host, RuntimeFaultError


class LiveEpisode:
    """Methods raise `RefusalError` or `InputError` for a request that the agent must mend."""

    def __init__(
        self,
        episode_id: str,
        *,
        limits: Limits,
        actions: Mapping[str, ActionSpec],
        files: Mapping[str, Path],
        host: Host | None,
        mask: Mask,
        on_contact: Callable[[], None],
    ) -> None:
        self.id, self.actions, self.files, self.mask = episode_id, actions, files, mask
        self._host, self._on_contact = host, on_contact
        self._loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()
        self.allowance = Allowance()
        self._replies: dict[str, tuple[str, Any, Acted]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self.started_at = time.time()
        self.rules = EpisodeRules(limits, actions, self._loop.time())
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.on_end: Callable[[], None] | None = None
        # The agent has used its token, and so has accepted the episode.
        self.contacted = False
        self.finish_key: str | None = None
        # The trace as it was sent, and why the last one was refused, if it was.
        self.trace_document: Any = None
        self.trace_fault: str | None = None
        # Why the answer in the first reply couldn't be used, while a finish may still come.
        self.reply_fault: str | None = None
        self.failure: RuntimeFaultError | DisplacedError | None = None
        # The action that met that failure.
        self.last_attempt: tuple[str, Any] | None = None
        if host and host.terminated:
            self.rules.mark_done(self._loop.time())
        self._timer = self._loop.call_at(self.rules.closes_at, self._expire)

    @property
    def is_live(self) -> bool:
        return self.rules.is_live(self._loop.time())

    def contact(self) -> None:
        if not self.contacted:
            self.contacted = True
            self._on_contact()

    async def act(self, name: str, arguments: Any, key: str | None = None) -> Acted:
        """Take one action; its `terminated` is the episode's `done`. A resent *key* counts once."""
        async with self._turn:
            if key in self._replies:
                return self._resent(name, arguments, key)
            try:
                if not isinstance(arguments, dict):
                    raise FieldError("must be a JSON object.", ("arguments",))
                self.rules.admit_action(began := self._loop.time())
            except (RefusalError, FieldError):
                self.rules.turn_away(name)
                raise
            if self._host and name in self.actions:
                try:
                    observation, refused, terminated = await self._host.act(name, arguments)
                except (RuntimeFaultError, DisplacedError) as failure:
                    self.failure, self.last_attempt = failure, (name, arguments)
                    self.fail(str(failure))
                    raise dead_token() from None
            else:
                name = one_line(self.mask.text(name), 100)
                observation, refused, terminated = self.rules.unknown_action(name), True, False
            now = self._loop.time()
            action = ObservedAction(
                name=name,
                arguments=arguments,
                observation=observation,
                refused=refused,
                at=round(began - self.rules.started, 4),
                seconds=round(now - began, 4),
            )
            self.rules.record(action, terminated, now)
            if self.rules.done and not self.rules.ending:
                self._timer.cancel()
                self._timer = self._loop.call_at(self.rules.closes_at, self._expire)
            acted = Acted(observation, refused, self.rules.done)
            if key is not None:
                self._replies[key] = name, arguments, acted
            return acted

    def _resent(self, name: str, arguments: Any, key: str) -> Acted:
        first_name, first_arguments, acted = self._replies[key]
        if arguments != first_arguments or (name != first_name and name in self.actions):
            raise RefusalError(
                422, "That idempotency key belongs to another action. Use a new one."
            )
        return acted

    def file(self, name: str) -> Path:
        """Look *name* up among the Task's files; it is never joined to a folder."""
        if name not in self.files:
            raise RefusalError(404, "The Task has no such file. The start message lists them.")
        if not self.files[name].is_file():
            self.fail(f"The Task's file {self.files[name]} disappeared while the Job ran.")
            raise dead_token()
        return self.files[name]

    def trace(self, document: Any) -> None:
        try:
            if self.rules.take_trace(atif.read(document)):
                self.trace_document = document
        except InputError as error:
            self.trace_fault = str(error)
            raise

    async def finish(self, finish: Finish, key: str | None = None) -> None:
        # Behind any running action, so that the State that is scored is at rest.
        async with self._turn:
            if key is None or key != self.finish_key:
                self.rules.finish(finish, self._loop.time())
                self.finish_key = key
                self._settle()

    async def take_first_reply(self, body: bytes) -> None:
        reply = first_reply.read(body, self.mask) if body and self.is_live else None
        if reply is None or reply.finish is None:
            return
        if reply.unusable and self.contacted:
            self.reply_fault = reply.finish.error
            return
        self.trace_fault = reply.trace_fault or self.trace_fault
        with contextlib.suppress(InputError, RefusalError):
            if reply.trace is not None:
                self.trace(reply.trace)
        with contextlib.suppress(RefusalError):
            await self.finish(reply.finish)

    def fail(self, reason: str) -> None:
        """End the episode now, through no fault of the agent's."""
        self.rules.end("fault", self._loop.time(), reason)
        self._settle()

    def cut_off(self, reason: str) -> None:
        self._end_in_turn(lambda now: self.rules.cut_off(reason, now))

    def _expire(self) -> None:
        self._end_in_turn(lambda now: self.rules.end("expired", now))

    def _end_in_turn(self, end: Callable[[float], None]) -> None:
        """Let a running action end first: it may complete the Task, or prove the App is stuck."""

        async def in_turn() -> None:
            async with self._turn:
                end(self._loop.time())
                self._settle()

        self._closing.add(self._loop.create_task(in_turn()))

    def _settle(self) -> None:
        self._timer.cancel()
        if not self.ended.done():
            self.ended.set_result(None)
            if self.on_end:
                self.on_end()
