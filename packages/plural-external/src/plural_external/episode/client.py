"""What each call of an episode sends, and what its reply means, over any link.

Methods take `wait`, the kind of waiter that suits the caller.
"""

import asyncio
import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from plural.protocol import channel, jsontext, limits, messages
from plural.protocol.errors import FieldError, InputError, NotJSONError
from plural.protocol.text import one_line, shorten, suggest
from plural_external.episode.errors import EpisodeClosedError, EpisodeError, JobUnreachableError
from plural_external.episode.link import NO_REPLY, Blocking, Link, Reply, Unheeded, Waiter
from plural_external.threads import in_thread
from plural_external.tracing import values
from plural_external.tracing.answers import final_answer
from plural_external.tracing.run import Run

Wait = Callable[[], Waiter]

_NAME_CHARS = 1024
_REASON_CHARS = 10_000
# A log of this size takes a millisecond or two to write as a trace.
_SMALL_LOG_BYTES = 32 * 1024

log = logging.getLogger("plural.external")


def deadline_of(start: messages.EpisodeStart) -> datetime:
    try:
        deadline = datetime.fromisoformat(start.deadline)
    except ValueError:
        raise FieldError("must be an RFC 3339 time.", ("deadline",), "The request") from None
    return deadline if deadline.tzinfo else deadline.replace(tzinfo=UTC)


class Ending(NamedTuple):
    """The last words of an episode, ready to send: the trace, then the answer or the reason."""

    trace: bytes | None
    finish: bytes

    def as_first_reply(self) -> bytes:
        if self.trace is None:
            return self.finish
        return b'%b,"trace":%b}' % (self.finish[:-1], self.trace)


class Client:
    def __init__(self, start: messages.EpisodeStart, link: Link) -> None:
        self.start = start
        self.link = link
        self.done = False
        self.has_called = False
        # Under `serve`: the run that records the actions, and is sent ahead of the answer.
        self.run: Run | None = None
        # The actions that wait for their reply.
        self._acting: dict[Waiter, tuple[str, dict[str, Any]]] = {}
        self._traced_by_hand = False
        self._progress: Unheeded | None = None
        self._ending = threading.Lock()

    @property
    def has_ended(self) -> bool:
        return self._ending.locked()

    async def act(self, wait: Wait, name: str, arguments: dict[str, Any]) -> Any:
        # One byte too many is enough for the Job to refuse the action and note the attempt.
        body = _encode(arguments, "The arguments")[: limits.ACTION_BYTES + 1]
        waiter = self.send(wait, {"op": "act", "name": _checked(name)}, body)
        self._acting[waiter] = name, arguments
        try:
            outcome = jsontext.loads(_body(await waiter))
        except (EpisodeError, asyncio.CancelledError) as error:
            answered = not isinstance(error, JobUnreachableError | asyncio.CancelledError)
            self._record(waiter, {"error": str(error) or "Cancelled."}, answered=answered)
            raise
        if outcome["done"]:
            self.done = True
        self._record(waiter, outcome["observation"], answered=True)
        return outcome["observation"]

    def _record(self, waiter: Waiter, result: Any, *, answered: bool) -> None:
        if (call := self._acting.pop(waiter, None)) and self.run:
            self.run.action(*call, result, answered=answered)

    async def read(
        self, wait: Wait, path: str, write: Callable[[bytes], object], enough: float = math.inf
    ) -> None:
        """Pass the file to *write*, until it ends or *enough* bytes have come."""
        asked: deque[Waiter] = deque()
        offset, window = 0, 1
        while True:
            while len(asked) < window:
                head = {"op": "file", "name": _checked(path), "offset": offset}
                asked.append(self.send(wait, head))
                offset += channel.FILE_CHUNK_BYTES
            reply = await asked.popleft()
            if reply.status == 404:
                files = self.start.files
                meant = [name for name in files if name.endswith(f"/{path}")]
                hint = suggest(meant[0] if meant else path, files)
                raise EpisodeError(f'The Task has no file "{one_line(path)}". {hint}', 404)
            write(_body(reply))
            enough -= len(reply.body)
            if len(reply.body) < channel.FILE_CHUNK_BYTES or enough <= 0:
                return
            window = self.link.read_ahead

    async def trace(self, wait: Wait, document: Any) -> bool:
        try:
            if not isinstance(document, bytes):
                is_text = isinstance(document, str)
                document = document.encode() if is_text else _encode(document, "The trace")
        except (InputError, UnicodeError) as error:
            self._warn_of_trace(str(error))
            return False
        kept = await self._report(wait, document)
        self._traced_by_hand |= kept
        return kept

    def trace_progress(self, document: bytes) -> None:
        """Send an in-progress trace without waiting. The final one makes up for any loss."""
        # One at a time, or they would pile up behind a stalled Job.
        is_free = self._progress is None or self._progress.is_answered
        if is_free and len(document) <= limits.TRACE_BYTES and not self.has_ended:
            progress = self._progress = Unheeded()
            self.has_called = True
            self.link.send({"op": "trace", "token": self.start.token}, document, progress)

    async def answered(self, wait: Wait, answer: Any) -> Ending | None:
        """End with *answer*, or return None if the episode has its ending already."""
        if self.has_ended:
            return None
        answer = final_answer(answer)
        body = _encode({"response": answer}, "The answer")
        # Refuse here what the Job would.
        jsontext.parse(body, what="The answer", limit=limits.ANSWER_BYTES)
        if not self._ending.acquire(blocking=False):
            return None
        if self.run:
            self.run.finish(answer)
        return await self._compose(wait, lambda: Ending(self._own_trace(), body))

    async def gave_up(self, wait: Wait, why: BaseException | str) -> Ending | None:
        if not self._ending.acquire(blocking=False):
            return None
        if self.run:
            self.run.fail(why)

        def ending() -> Ending:
            try:
                reason = self.run.error_text(why) if self.run else values.text(why)
            except Exception:
                reason = "The agent failed, and its error couldn't be encoded."
            finish = messages.Finish(error=shorten(reason, _REASON_CHARS))
            return Ending(self._own_trace(), finish.encode())

        return await self._compose(wait, ending)

    async def _compose(self, wait: Wait, ending: Callable[[], Ending]) -> Ending:
        """Keep the writing of a large trace off the event loop, which other episodes share."""
        log = self.run.recording if self.run else None
        if wait is Blocking or not log or (log.size < _SMALL_LOG_BYTES and not log.policy.patterns):
            return ending()
        try:
            return await in_thread(ending)
        except asyncio.CancelledError:
            self._ending.release()  # Nothing was sent, so the episode still needs an ending.
            raise

    async def end(self, wait: Wait, ending: Ending | None) -> None:
        if ending is None:
            raise EpisodeClosedError("The episode has finished already. Finish it only once.")
        try:
            await self._send_ending(wait, ending)
        except (JobUnreachableError, asyncio.CancelledError):
            self._ending.release()  # The Job may still be waiting, so allow another try.
            raise
        self.done = True

    async def _send_ending(self, wait: Wait, ending: Ending) -> None:
        if ending.trace:
            await self._report(wait, ending.trace)
        reply = await self.send(wait, {"op": "finish"}, ending.finish)
        if reply.status in (400, 413, 422):
            reason = f"The answer was refused. {messages.refusal_reason(reply.body)}"
            await self.send(wait, {"op": "finish"}, messages.Finish(error=reason).encode())
        _body(reply)

    def _own_trace(self) -> bytes | None:
        for waiter in self._acting.copy():
            self._record(waiter, {"error": "The episode ended first."}, answered=False)
        try:
            document = self.run.document() if self.run and not self._traced_by_hand else None
        except Exception as error:
            self._warn_of_trace(f"It couldn't be encoded ({type(error).__name__}).")
            return None
        return document if document and self._fits(document) else None

    async def _report(self, wait: Wait, document: bytes) -> bool:
        """No failure here raises, since the answer must still be sent."""
        if not self._fits(document):
            return False
        reply = await self.send(wait, {"op": "trace"}, document)
        if reply.status != 200:
            self._warn_of_trace(messages.refusal_reason(reply.body))
        return reply.status == 200

    def _fits(self, document: bytes) -> bool:
        if len(document) > limits.TRACE_BYTES:
            self._warn_of_trace(str(jsontext.too_large("The trace", limits.TRACE_BYTES)))
        return len(document) <= limits.TRACE_BYTES

    def _warn_of_trace(self, reason: str) -> None:
        log.warning(
            "Episode %s: the trace wasn't kept. %s", one_line(self.start.episode_id), reason
        )

    def send(self, wait: Wait, head: channel.Head, body: bytes = b"") -> Waiter:
        self.has_called = True
        head["token"] = self.start.token
        waiter = wait()
        self.link.send(head, body, waiter)
        return waiter


def _checked(name: str) -> str:
    """A model may make up any name; none may break the link that other episodes share."""
    if not isinstance(name, str):
        raise TypeError(f"The name of an action or file must be text, not {type(name).__name__}.")
    name = name[:_NAME_CHARS]
    return name if name.isprintable() else ascii(name)[1:-1]


def _body(reply: Reply) -> bytes:
    status = reply.status
    if status == 200:
        return reply.body
    reason = messages.refusal_reason(reply.body)
    if status == NO_REPLY:
        raise JobUnreachableError(reason)
    if status in (401, 409):
        raise EpisodeClosedError(reason or "The episode has ended.", status)
    if 300 <= status < 400:
        reason = "A redirect is never followed. Give the Job its final address as --public-url."
    raise EpisodeError(f"The Job answered {status}. {reason}".strip(), status)


def _encode(value: Any, what: str) -> bytes:
    try:
        return jsontext.dumps(value, default=values.exactly)
    except NotJSONError as error:
        raise NotJSONError(f"{what} {error}. Use text, numbers, lists and dicts.") from None
