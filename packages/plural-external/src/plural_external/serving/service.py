"""Admit episodes, run `work` for each, and see that the Job hears how it ended.

Nothing here knows which door a start came through.
"""

import asyncio
import functools
import inspect
import time
import traceback
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from plural.protocol import messages, signing
from plural.protocol.errors import InputError, SignatureError
from plural.protocol.text import one_line
from plural_external.episode.api import AsyncEpisode, Episode
from plural_external.episode.client import Client, Ending, Wait, deadline_of, log
from plural_external.episode.errors import EpisodeError
from plural_external.episode.link import Awaited, Blocking, Link, Reply, complete
from plural_external.replay import ReplayStore
from plural_external.serving.shutdown import FAREWELL_SECONDS, STOPPED, Shutdown
from plural_external.threads import in_thread
from plural_external.tracing.privacy import Censor, Policy
from plural_external.tracing.run import Run
from plural_external.tracing.tracer import Tracer
from plural_external.verify import authenticate

Work = Callable[[Episode, Run], Any] | Callable[[AsyncEpisode, Run], Any]

# Work that ends this soon is answered in the first reply, which saves two requests.
FIRST_REPLY_SECONDS = 0.05
# Work still running this long after its deadline is written off, and its place is freed. It covers
# a wrong clock and the Job's grace time.
OVERDUE_SECONDS = 3 * signing.TOLERANCE_SECONDS

STOPPING = Reply.refusal(503, "The service is shutting down.")
_ACCEPTED = Reply(202)


class Service:
    def __init__(
        self,
        work: Work,
        *,
        tracer: Tracer,
        concurrency: int,
        shutdown_seconds: float,
        key: str | None,
        replay_store: ReplayStore | None,
    ) -> None:
        _check_settings(work, concurrency, shutdown_seconds)
        self._work: Callable[[Any, Run], Any] = work
        self._is_async = _is_async(work)
        # A plain wrapper may hand back the coroutine, or block on it with `asyncio.run`.
        self._wraps_async = _is_async(inspect.unwrap(work))
        self._tracer = tracer
        self._concurrency = concurrency
        self._shutdown_seconds = shutdown_seconds
        self._key, self._replay_store = key, replay_store
        self._working = 0
        self._shutdown: Shutdown | None = None
        version = tracer.agent_version or ""
        fits_a_header = version.strip() and version.isascii() and version.isprintable()
        self.headers = {messages.VERSION_HEADER: version.strip()} if fits_a_header else {}

    @property
    def shutdown(self) -> Shutdown:
        if self._shutdown is None or self._shutdown.loop is not asyncio.get_running_loop():
            self._shutdown = Shutdown(self._shutdown_seconds)
        return self._shutdown

    def refusal_of(self, body: bytes, headers: Mapping[str, str]) -> Reply | None:
        """Return the reply to a request that isn't known to come from a Job, or else None."""
        try:
            authenticate(body, headers, key=self._key, replay_store=self._replay_store)
        except SignatureError as error:
            return Reply.refusal(401, str(error))
        except InputError as error:
            log.error("%s", error)
            return Reply.refusal(500, str(error))
        return None

    def take(
        self,
        body: bytes,
        link_for: Callable[[messages.EpisodeStart], Link],
        reply: Callable[[Reply], object],
    ) -> asyncio.Task[None] | None:
        """Answer a Job's message through *reply*, once. Return the episode's task, if any."""
        shutdown = self.shutdown
        try:
            start = messages.decode(body)
            if isinstance(start, messages.Ping):
                reply(Reply(200, b"{}"))
                return None
            deadline = deadline_of(start).timestamp()
        except InputError as error:
            reply(Reply.refusal(400, str(error)))
            return None
        if shutdown.begun:
            reply(STOPPING)
            return None
        if self._working >= self._concurrency:
            reason = f"The service is working on its limit of {self._concurrency} episodes."
            reply(Reply(429, messages.refusal(reason), {"retry-after": "1"}))
            return None
        client = Client(start, link_for(start))
        self._working += 1
        episode = shutdown.loop.create_task(self._conduct(client, deadline, reply))
        shutdown.episodes.add(episode)
        episode.add_done_callback(shutdown.episodes.discard)
        return episode

    async def _conduct(
        self, client: Client, deadline: float, reply: Callable[[Reply], object]
    ) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        accepted = False
        timer: asyncio.TimerHandle

        def accept() -> None:
            nonlocal accepted, timer
            accepted = True
            reply(_ACCEPTED)
            overdue = max(deadline - time.time(), 0) + OVERDUE_SECONDS
            timer = loop.call_later(overdue, task.cancel, "The agent ran past its deadline.")

        timer = loop.call_later(FIRST_REPLY_SECONDS, accept)
        patience = None
        try:
            ending = await self._attempt(client)
        except asyncio.CancelledError as error:
            why = str(error) or (STOPPED if task.cancelling() else error)
            ending, patience = await client.gave_up(Awaited, why), FAREWELL_SECONDS
        finally:
            self._working -= 1
            timer.cancel()

        if not accepted:
            # Once the token is used the Job won't start over, so the answer must be resendable.
            if ending and not client.has_called:
                reply(Reply(200, ending.as_first_reply()))
                return
            reply(_ACCEPTED)
        if ending:
            await _deliver(client, ending, patience)

    async def _attempt(self, client: Client) -> Ending | None:
        try:
            run = client.run = self._run_for(client)
            with run.activate():
                if self._is_async:
                    working = self._work(AsyncEpisode._of(client), run)
                else:
                    working = await in_thread(functools.partial(self._call, client, run))
                    if working is None or isinstance(working, Ending):
                        return working
                result = await working
            return await client.answered(Awaited, result)
        except (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            return await _failed(Awaited, client, error)

    def _run_for(self, client: Client) -> Run:
        start = client.start
        return self._tracer.episode_run(
            input=start.task.instructions,
            secrets=[start.token, start.gateway.key] if start.gateway else [start.token],
            actions=[action.name for action in start.actions],
            # Weakly, so that the log is freed as its episode ends and not by a later collection.
            send=functools.partial(Client.trace_progress, weakref.proxy(client)),
        )

    def _call(self, client: Client, run: Run) -> Ending | Awaitable[Any] | None:
        """Call plain `work`, on its thread. Return its ending, or what is left to await."""
        try:
            result = self._work((AsyncEpisode if self._wraps_async else Episode)._of(client), run)
            if self._wraps_async and inspect.isawaitable(result):
                return result
            if inspect.iscoroutine(result):  # As from `lambda episode, run: graph.ainvoke(…)`.
                result = asyncio.run(result)
            return complete(client.answered(Blocking, result))
        except BaseException as error:
            return complete(_failed(Blocking, client, error))


async def _failed(wait: Wait, client: Client, error: BaseException) -> Ending | None:
    name = one_line(client.start.episode_id)
    if isinstance(error, EpisodeError):
        log.warning("Episode %s failed. %s", name, error)
    elif client.run and (masked := _masked_traceback(client.run, error)):
        log.error("Episode %s failed.\n%s", name, masked)
    else:
        log.error("Episode %s failed.", name, exc_info=error)
    return await client.gave_up(wait, error)


def _masked_traceback(run: Run, error: BaseException) -> str | None:
    """Return None unless it holds a key, since log handlers do more with the exception itself."""
    whole = "".join(traceback.format_exception(error))
    masked = Censor(Policy(secrets=run.recording.policy.secrets)).label(whole)
    return masked if masked != whole else None


async def _deliver(client: Client, ending: Ending, patience: float | None) -> None:
    try:
        async with asyncio.timeout(patience):
            await client.end(Awaited, ending)
    except (EpisodeError, TimeoutError) as error:
        name = one_line(client.start.episode_id)
        log.warning("Episode %s: the Job didn't take its ending. %s", name, error)


def _is_async(work: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (work, type(work).__call__)))


def _check_settings(work: Any, concurrency: Any, shutdown_seconds: Any) -> None:
    try:
        inspect.signature(work, follow_wrapped=False).bind("episode", "run")
    except TypeError:
        raise InputError("work must take two arguments: def work(episode, run).") from None
    if type(concurrency) is not int or concurrency < 1:
        raise InputError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")
    if not isinstance(shutdown_seconds, int | float) or not shutdown_seconds >= 0:
        raise InputError(f"shutdown_seconds must be a number from 0 up, not {shutdown_seconds!r}.")
