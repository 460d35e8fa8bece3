"""One run of an agent, as its code and the adapters record it.

Each method copies its values and returns. None of them raises, whatever the values are.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar, Token
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Self

from plural_external.tracing import values
from plural_external.tracing.events import Act, Input, ModelCall, ToolUse
from plural_external.tracing.recording import Ending, Recording
from plural_external.tracing.schedule import Schedule

if TYPE_CHECKING:
    from plural_external.tracing.tracer import Tracer

_current: ContextVar["Run | None"] = ContextVar("plural_run", default=None)
# Runs entered in a generator, by its frame. Starlette resumes a streamed body in a fresh context
# each time, which forgets `_current`.
_in_generators: dict[FrameType, "Run"] = {}
_GENERATOR = 0x20  # inspect.CO_GENERATOR, without that module's slow import.


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A model's request for a tool. *arguments* may be the JSON text that model APIs give."""

    id: str = ""
    name: str
    arguments: Mapping[str, Any] | str | None = None


def current_run() -> "Run | None":
    """Return the run that this context records into, if it is still open."""
    run = enclosing_run()
    return run if run and run.is_open else None


def enclosing_run() -> "Run | None":
    """Return the run that this code was started within, even if that has ended."""
    run = _current.get()
    frame = sys._getframe() if _in_generators and not (run and run.is_open) else None
    while frame:
        if entered := _in_generators.get(frame):
            return entered
        frame = frame.f_back
    return run


class Run:
    """Get one from `Tracer.run`. As a context manager it is the current run, and ends on exit."""

    def __init__(
        self,
        tracer: "Tracer",
        recording: Recording,
        schedule: Schedule,
        *,
        traced: bool,
        guest: bool = False,
    ) -> None:
        self.tracer = tracer
        self.recording = recording
        self._schedule = schedule
        self._traced = traced
        self._guest = guest
        # For each `with` block that is open, what undoes it.
        self._blocks: list[tuple[Token[Run | None], FrameType | None]] = []

    @property
    def id(self) -> str:
        """The trace's id."""
        return self.recording.id

    @property
    def in_episode(self) -> bool:
        return self.recording.actions is not None

    @property
    def is_open(self) -> bool:
        # An episode's run never closes, so work that outlasts it can't pass for production.
        return self.recording.ending is None or self.in_episode

    @property
    def is_recording(self) -> bool:
        return self._traced and self.is_open

    def __enter__(self) -> Self:
        caller, generator = sys._getframe(1), None
        if caller.f_code.co_flags & _GENERATOR and caller not in _in_generators:
            _in_generators[generator := caller] = self
        self._blocks.append((_current.set(self), generator))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        token, generator = self._blocks.pop()
        if generator:
            del _in_generators[generator]
        # A generator can be closed in another context than the one that it started in.
        with contextlib.suppress(ValueError):
            _current.reset(token)
        if error is None or isinstance(error, GeneratorExit) or _is_clean_exit(error):
            self._end(None)
        else:
            self._end(values.describe(error))

    @contextlib.contextmanager
    def activate(self) -> Iterator[Self]:
        """Make this the run that adapters record into, without ending it afterwards."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def guest(self) -> "Run":
        """Return a run that records into this one's trace, but can't end it."""
        if self.in_episode and self.recording.ending:
            _warn_of_late_run()
        return Run(self.tracer, self.recording, self._schedule, traced=self._traced, guest=True)

    def input(self, value: Any) -> None:
        """Record what the agent was asked: a text, messages, or any other value."""
        if value is not None and self.is_recording:
            data = values.snapshot(value)
            self.recording.add(Input(time.time(), data), len(data))

    def llm(
        self,
        *,
        model: str | None = None,
        messages: Any = None,
        output: Any = None,
        tool_calls: Iterable[Any] | None = None,
        reasoning: str | None = None,
        usage: Any = None,
        error: BaseException | str | None = None,
        started: float | None = None,
        witness: object = None,
    ) -> None:
        """Record a call of a model. Pass all of *messages* each time: repeats are stored once.

        *started* is the `time.time()` before the call, and gives its latency. An adapter passes
        itself as *witness*, so that a call that two of them saw becomes one step.
        """
        if self.is_recording:
            history = self.recording.share(messages)
            reply = values.snapshot([model, output, _listed(tool_calls), reasoning, usage])
            failure = None if error is None else values.describe(error)
            event = ModelCall(time.time(), _time(started), witness, history, reply, failure)
            self._step(event, len(reply))

    def tool(
        self,
        name: str,
        arguments: Any = None,
        result: Any = None,
        *,
        call_id: str | None = None,
        error: BaseException | str | None = None,
        started: float | None = None,
        witness: object = None,
    ) -> None:
        """Record a run of a tool, in the step of the model call that asked for it if any did."""
        if self.is_recording:
            event = ToolUse(
                time.time(),
                _time(started),
                witness,
                values.text(name),
                "" if call_id is None else values.text(call_id),
                values.snapshot(arguments),
                values.snapshot(result),
                None if error is None else values.describe(error),
            )
            self._step(event, len(event.arguments) + len(event.result))

    def action(self, name: str, arguments: Any, result: Any, *, answered: bool = True) -> None:
        """Record an action that was sent to the Job. `episode.act` calls this."""
        if self.is_recording:
            call = values.snapshot([name, arguments, result])
            self._step(Act(time.time(), call, answered), len(call))

    def metadata(self, fields: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Attach values to the trace. A later value replaces an earlier one of the same name."""
        for given in (fields, more):
            if given is not None and self.is_recording:
                data = values.snapshot(given)
                self.recording.note(data if data[:1] == b"{" else b'{"value":%b}' % data)

    def finish(self, answer: Any = None) -> None:
        """End the run with *answer*, which may be a message or a framework's own result."""
        # In production a guest's answer stands until its host gives one.
        counts = not self._guest if self.in_episode else answer is not None
        if counts and self.is_recording:
            self.recording.answer = values.snapshot(_unwrapped(answer))
            self.recording.size += len(self.recording.answer)
        self._end(None, last_word=True)

    def fail(self, error: BaseException | str) -> None:
        """End the run as failed."""
        self._end(values.describe(error), last_word=True)

    def document(self) -> bytes | None:
        """Return the trace as it stands, encoded, or None if this run isn't traced."""
        from plural_external.tracing import document

        return document.encode(self.recording) if self._traced else None

    def error_text(self, error: BaseException | str) -> str:
        """Describe *error* as the trace would, under `capture` and `redact`."""
        from plural_external.tracing import document

        return document.error_text(self.recording, values.describe(error))

    def _step(self, event: ModelCall | ToolUse | Act, size: int) -> None:
        recording = self.recording
        recording.add(event, size)
        if self._schedule.steps and next(recording.steps) % self._schedule.steps == 0:
            self.tracer.writer.write(recording)

    def _end(self, error: str | None, *, last_word: bool = False) -> None:
        """A production run ends once. In an episode, what was submitted last is what counts."""
        recording = self.recording
        if self._guest or (recording.ending and not (last_word and self.in_episode)):
            return
        recording.ending = Ending(time.time(), error)
        if self._traced and not self.in_episode:
            self.tracer.writer.write(recording)


@functools.cache
def _warn_of_late_run() -> None:
    import logging

    logging.getLogger("plural.tracing").warning(
        "A run began in a task that an ended episode had started, so it isn't traced. If that "
        "task serves others too, start it with context=contextvars.Context(), or at start-up."
    )


def _unwrapped(answer: Any) -> Any:
    if type(answer) is str:
        return answer
    from plural_external.tracing import answers

    try:
        return answers.unwrap(answer)
    except Exception:
        return f"[{type(answer).__name__}]"


def _listed(calls: Iterable[Any] | None) -> Iterable[Any] | None:
    """A snapshot leaves iterators unread, so a generator of calls is read here."""
    if not isinstance(calls, Iterator):
        return calls
    found: list[Any] = []
    with contextlib.suppress(Exception):
        found.extend(calls)
    return found


def _time(seconds: Any) -> float | None:
    return seconds if type(seconds) in (int, float) and 0 < seconds < 1e11 else None


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and not error.code
