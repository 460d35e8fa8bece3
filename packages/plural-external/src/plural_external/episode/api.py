"""`Episode` and `AsyncEpisode`: two thin faces on one client."""

import functools
import io
import os
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

import attrs

from plural.protocol import messages
from plural.protocol.errors import InputError
from plural_external.episode.client import Client, Wait, deadline_of
from plural_external.episode.http_link import CaBundle, HttpLink, trust
from plural_external.episode.link import Awaited, Blocking, complete

ToolStyle = Literal["chat", "responses", "anthropic"]
Destination = str | os.PathLike[str]


class BaseEpisode:
    def __init__(self, message: messages.Message, *, ca_bundle: CaBundle = None) -> None:
        """Take up the episode that *message*, from `verify_request`, starts.

        *ca_bundle*, or else `PLURAL_CA_BUNDLE`, is a PEM file for a Job with a private CA.
        """
        if not isinstance(message, messages.EpisodeStart):
            raise InputError('Only a start has an episode. Check message.type == "episode.start".')
        trust(ca_bundle)  # A bad file fails here, where the Job still hears of it.
        self._client = Client(message, HttpLink(message, ca_bundle))

    @classmethod
    def _of(cls, client: Client) -> Self:
        episode = cls.__new__(cls)
        episode._client = client
        return episode

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} of {self.task.name!r}>"

    @functools.cached_property
    def start(self) -> messages.EpisodeStart:
        """The whole start message, with `urls.mcp`, `token` and `gateway`."""
        start = self._client.start
        urls = attrs.evolve(start.urls, mcp=self._client.link.mcp_url(self._client))
        return attrs.evolve(start, urls=urls)

    @property
    def id(self) -> str:
        return self._client.start.episode_id

    @property
    def task(self) -> messages.TaskBrief:
        return self._client.start.task

    @property
    def observation(self) -> Any:
        """What the Environment showed when it was reset, or None."""
        return self._client.start.observation

    @property
    def actions(self) -> list[messages.ActionSpec]:
        return self._client.start.actions

    @property
    def files(self) -> list[str]:
        return self._client.start.files

    @property
    def deadline(self) -> datetime:
        return deadline_of(self._client.start)

    @property
    def done(self) -> bool:
        """Whether the episode takes no more actions."""
        return self._client.done

    def tools(self, style: ToolStyle = "chat") -> list[dict[str, Any]]:
        """Describe the actions for OpenAI's Chat Completions or Responses API, or Anthropic's."""
        plain = [attrs.asdict(action) for action in self.actions]
        if style == "chat":
            return [{"type": "function", "function": tool} for tool in plain]
        if style == "responses":
            return [{"type": "function", **tool, "strict": False} for tool in plain]
        if style == "anthropic":
            return [{"input_schema": tool.pop("parameters"), **tool} for tool in plain]
        raise InputError(f'style must be "chat", "responses" or "anthropic", not {style!r}.')

    async def _read(self, wait: Wait, path: str) -> bytes:
        content = io.BytesIO()
        await self._client.read(wait, path, content.write)
        return content.getvalue()

    async def _download(self, wait: Wait, path: str, to: Destination) -> Path:
        target = Path(to)
        if target.is_dir() or os.fspath(to).endswith(("/", os.sep)):
            target /= Path(path).name
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.parent / f".plural-{os.urandom(8).hex()}.part"
        try:
            with partial.open("xb") as file:
                await self._client.read(wait, path, file.write)
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    async def _finish(self, wait: Wait, answer: Any) -> None:
        await self._client.end(wait, await self._client.answered(wait, answer))

    async def _give_up(self, wait: Wait, reason: str) -> None:
        await self._client.end(wait, await self._client.gave_up(wait, reason))


class Episode(BaseEpisode):
    """One Task to work on. Calls block, and may come from any thread.

    Any call but `trace` can raise `EpisodeClosedError` or `JobUnreachableError`.
    """

    def act(self, name: str, /, **arguments: Any) -> Any:
        """Take one action and return what it observed.

        A mistake, such as a wrong name or argument, costs a turn and is observed as
        `{"error": "what to fix"}`, so a model can recover.
        """
        return complete(self._client.act(Blocking, name, arguments))

    def read(self, path: str) -> bytes:
        """Return one of `files`."""
        return complete(self._read(Blocking, path))

    def download(self, path: str, to: Destination = ".") -> Path:
        """Stream one of `files` to a file, or into a folder. It appears whole or not at all."""
        return complete(self._download(Blocking, path, to))

    def trace(self, document: Any) -> bool:
        """Report the agent's own trace, in ATIF, and say whether the Job kept it.

        A refusal is logged rather than raised, so that it can't cost you the answer.
        """
        return complete(self._client.trace(Blocking, document))

    def finish(self, answer: Any = None) -> None:
        """End the episode and hand *answer*, any JSON value, to the Verifiers.

        Report your trace first: the token stops working once this returns.
        """
        complete(self._finish(Blocking, answer))

    def give_up(self, reason: str) -> None:
        """End the episode without an answer, so that the Job needn't wait for the deadline."""
        complete(self._give_up(Blocking, reason))


class AsyncEpisode(BaseEpisode):
    """An `Episode` whose calls are awaited, on any asyncio loop."""

    async def act(self, name: str, /, **arguments: Any) -> Any:
        return await self._client.act(Awaited, name, arguments)

    async def read(self, path: str) -> bytes:
        return await self._read(Awaited, path)

    async def download(self, path: str, to: Destination = ".") -> Path:
        return await self._download(Awaited, path, to)

    async def trace(self, document: Any) -> bool:
        return await self._client.trace(Awaited, document)

    async def finish(self, answer: Any = None) -> None:
        await self._finish(Awaited, answer)

    async def give_up(self, reason: str) -> None:
        await self._give_up(Awaited, reason)
