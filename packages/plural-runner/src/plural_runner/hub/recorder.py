"""Copy a Job's folder to the hub, while the Job runs or afterwards.

The Job never waits for the hub. Its folder stays the record, so whatever doesn't arrive now can
be sent later with `plural job record`.
"""

import asyncio
import contextlib
import shlex
from collections.abc import Callable
from typing import Self

from plural.protocol import codec
from plural.protocol.errors import InputError
from plural.protocol.hub import KEY_PATH, KEY_VARIABLE
from plural.protocol.text import counted
from plural_runner.hub.client import Client, HubDownError
from plural_runner.hub.feed import (
    JOBS_PATH,
    Feed,
    Mark,
    Outcomes,
    is_older_copy,
    is_running,
    outcomes,
)
from plural_runner.hub.refusals import RefusalError
from plural_runner.results.folder import JobFolder

CHECK_SECONDS = 5
PAUSE_SECONDS = 1
LONGEST_PAUSE_SECONDS = 15
# Once the Job has ended: how long a hub may take to catch up, and how often a down one is tried.
CATCH_UP_SECONDS = 60
CATCH_UP_WHEN_INTERRUPTED_SECONDS = 3
LAST_TRIES = 3


class Upload:
    """One Job's folder on its way to a hub."""

    def __init__(self, client: Client, folder: JobFolder) -> None:
        self._client, self._folder, self.job = client, folder, folder.job()
        self._path = f"{JOBS_PATH}/{self.job.job_id}"
        self._feed: Feed | None = None
        # The lines of trials.jsonl that the hub lacked when this began.
        self.sent = 0

    @property
    def url(self) -> str:
        return f"{self._client.url}/jobs/{self.job.job_id}"

    async def catch_up(self, running: Callable[[], bool]) -> None:
        while True:
            # After a failure only the hub knows what it took, so the next try asks it.
            earlier, self._feed = self._feed, None
            feed = earlier or await self._begin()
            goes_on = running()
            update, at_end = await asyncio.to_thread(feed.next, running=goes_on)
            if feed.is_behind and not goes_on and await self._replaces_the_hubs():
                feed.start_over()
                self._feed = feed
                continue
            try:
                await self._client.call("POST", f"{self._path}/updates", update)
            except RefusalError as refusal:
                # Someone else is recording the same Job, or the hub has lost it since.
                if not (refusal.status == 409 or (refusal.status == 404 and earlier)):
                    raise
                await asyncio.sleep(PAUSE_SECONDS / 10)
                continue
            self._feed, self.sent = feed, self.sent + feed.carried
            if at_end:
                return

    async def _replaces_the_hubs(self) -> bool:
        """Judge a log shorter than the hub's. A part of a Job never displaces more of it."""
        reply = await self._client.call("GET", f"{self._path}/outcomes")
        held = codec.structure(reply, Outcomes, place="The hub's reply")
        ours = outcomes(await asyncio.to_thread(self._folder.trials))
        if is_older_copy(ours, held):
            return False
        if len(ours) < len(held):
            raise InputError(
                f"The hub holds {counted(len(held), 'Trial')} of Job {self.job.job_id}. This "
                f"folder has {len(ours):,}, and some of those differ, so nothing was recorded.\n"
                "To replace the hub's copy, first finish this one: "
                f"plural job resume {shlex.quote(str(self._folder.path))}"
            )
        return True

    async def _begin(self) -> Feed:
        held = await self._client.call("POST", JOBS_PATH, codec.encode(self.job))
        mark = codec.structure(held, Mark, place="The hub's reply", ignore_unknown=True)
        return await asyncio.to_thread(Feed, self._folder, mark)


async def record(folder: JobFolder) -> Upload:
    """Send all that the folder holds now and the hub doesn't."""
    async with Client() as client:
        upload = Upload(client, folder)
        await upload.catch_up(lambda: is_running(folder, upload.job))
        return upload


class Recorder:
    """Records Jobs in the background of their own event loop.

    Entering raises `InputError` if there is no key or the hub refuses it. Nothing raises later.

    Attributes:
        recorded: After the block, the address of each Job that the hub holds in full.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.client = Client()
        self.recorded: list[str] = []
        self._warn = warn
        self._following: dict[asyncio.Task[None], JobFolder] = {}
        self._ending = asyncio.Event()
        self._warned_of_outage = False

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self.client)
            await self._check()
            self._stack = stack.pop_all()
        return self

    def follow(self, folder: JobFolder) -> None:
        """Start recording a folder whose `job.json` is written."""
        self._following[asyncio.create_task(self._follow(folder))] = folder

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._ending.set()
        async with self._stack:
            try:
                if self._following:
                    seconds = CATCH_UP_WHEN_INTERRUPTED_SECONDS if failure else CATCH_UP_SECONDS
                    await asyncio.wait(self._following, timeout=seconds)
            finally:
                for task, folder in self._following.items():
                    if task.cancel():
                        self._give_up(folder, "The hub didn't catch up in time.")
                await asyncio.gather(*self._following, return_exceptions=True)

    async def _check(self) -> None:
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                key = await self.client.call("GET", KEY_PATH)
        except HubDownError as outage:
            return self._carry_on(str(outage))
        except TimeoutError:
            return self._carry_on(f"The hub at {self.client.url} doesn't answer.")
        if not (isinstance(key, dict) and key.get("role") == "owner"):
            raise InputError(
                f"Recording a Job takes an owner key, and {KEY_VARIABLE} holds another kind.\n"
                "Whoever runs the hub makes one with: plural hub key create --role owner"
            )

    async def _follow(self, folder: JobFolder) -> None:
        try:
            upload = Upload(self.client, folder)
            await self._keep_up(upload)
            for tries_left in reversed(range(LAST_TRIES)):
                try:
                    await upload.catch_up(lambda: False)
                    return self.recorded.append(upload.url)
                except HubDownError:
                    if not tries_left:
                        raise
                await asyncio.sleep(PAUSE_SECONDS)
        except Exception as error:
            self._give_up(folder, str(error) or repr(error))

    async def _keep_up(self, upload: Upload) -> None:
        pause: float = PAUSE_SECONDS
        while not self._ending.is_set():
            try:
                await upload.catch_up(lambda: not self._ending.is_set())
                pause = PAUSE_SECONDS
            except HubDownError as outage:
                self._carry_on(str(outage))
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), pause)

    def _carry_on(self, why: str) -> None:
        if not self._warned_of_outage:
            self._warned_of_outage = True
            self._warn(f"{why}\nThe Job goes on, and recording catches up when the hub is back.")

    def _give_up(self, folder: JobFolder, why: str) -> None:
        self._warn(
            f"{why}\nThe Job isn't fully recorded, but its folder has every Trial. To finish, run: "
            f"plural job record {shlex.quote(folder.path.name)}"
        )
