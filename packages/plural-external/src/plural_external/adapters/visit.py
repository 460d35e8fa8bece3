"""Decide which run a framework's events belong to, and when that run ends.

In order: the current run (an episode's, or a `with tracer().run()`), a run that another
framework's adapter has open in this context, or else a new one.
"""

import functools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from plural_external.tracing.run import Run, current_run, enclosing_run
from plural_external.tracing.tracer import Tracer, episode_tracer, has_config_file

logger = logging.getLogger("plural.tracing")

# For each framework, how to find its open visit in the caller's context.
finders: "dict[str, Callable[[], Visit | None]]" = {}


def check_config(tracer: Tracer | None) -> None:
    """Read the config now, so that a mistake in it stops start-up and not a run."""
    if tracer is None and not current_run():
        episode_tracer()


class Visit:
    """One framework's time in a run. It lasts until every `hold` has had its `release`."""

    def __init__(self, framework: str, tracer: Tracer | None) -> None:
        # The framework's own answer, and the best guess of one that reports none.
        self.answer: Any = None
        self.guess: Any = None
        self.error: BaseException | str | None = None
        self.is_open = True
        self._tracer = tracer
        self._started = time.time()
        self._holds = 1
        # Reentrant, since the collector can end a span from inside any line.
        self._lock = threading.RLock()
        self._run: Run | None = None
        self._host: Visit | None = None

        self._enclosing = enclosing = enclosing_run()
        self.current = host = enclosing if enclosing and enclosing.is_open else None
        if not host:
            others = (find() for name, find in list(finders.items()) if name != framework)
            self._host = next((other for other in others if other and other.hold()), None)
        if host:
            self._join(host)

    @property
    def is_guest(self) -> bool:
        return bool(self.current or self._host)

    @property
    def run(self) -> Run:
        return self._run or self.start()

    def start(self) -> Run:
        """Until this or the first use of `run`, the visit leaves no trace."""
        with self._lock:
            if self._run:
                return self._run
            if self._host:
                return self._join(self._host.run)
            tracer = self._tracer or episode_tracer()
            if not self._tracer and not has_config_file():
                _warn_untraced()
            self._run = tracer.run()
            self._run.recording.started = self._started
            # A streamed body or a background task outlasts its request's run, but not its capture.
            if self._enclosing:
                self._run.recording.policy |= self._enclosing.recording.policy
            return self._run

    def _join(self, host: Run) -> Run:
        if self._tracer:
            host.recording.policy |= self._tracer.policy
        self._run = host.guest()
        return self._run

    def hold(self) -> bool:
        """Return False if the visit is over."""
        with self._lock:
            self._holds += self.is_open
            return self.is_open

    def release(self) -> None:
        with self._lock:
            self._holds -= 1
            if self._holds:
                return
            self.is_open = False
        if self._host:
            if self.error is None:
                self._host._offer(self.answer, self.guess)
            self._host.release()
        elif self._run and self.error is not None:
            self._run.fail(self.error)
        elif self._run:
            self._run.finish(self.guess if self.answer is None else self.answer)

    def _offer(self, answer: Any, guess: Any) -> None:
        self.answer = self.answer if answer is None else answer
        self.guess = self.guess if guess is None else guess


@functools.cache
def _warn_untraced() -> None:
    logger.warning(
        "Plural traces only episodes here, since there is no plural-agent.yaml. "
        "Write one with: plural external init NAME"
    )
