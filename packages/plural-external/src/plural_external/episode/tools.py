"""An episode's actions and files as tools for a model, before any framework wraps them."""

import base64
import io
import mimetypes
from collections.abc import Callable, Coroutine
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from plural.protocol import jsontext, limits
from plural.protocol.text import suggest
from plural_external.episode.api import BaseEpisode
from plural_external.episode.client import Client, Wait
from plural_external.episode.errors import EpisodeError
from plural_external.episode.link import NO_REPLY

PAGE_CHARS = 50_000
READ_BYTES = 20 * limits.MIB
# What model APIs take as an attachment.
_MEDIA_TYPES = {"application/pdf", "image/gif", "image/jpeg", "image/png", "image/webp"}
_LISTED_FILES = 100


class Media(NamedTuple):
    name: str
    type: str
    base64: str


class Tool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    perform: Callable[[Wait, Any], Coroutine[Any, Any, Any]]

    async def call(self, wait: Wait, arguments: Any) -> str | Media:
        """Tell the model of any refusal that it can work around. Raise once the episode is over."""
        try:
            result = await self.perform(wait, arguments)
        except EpisodeError as error:
            if error.status in (NO_REPLY, 401):
                raise
            result = {"error": str(error)}
        return result if isinstance(result, Media) else jsontext.as_text(result)


def tools_of(episode: BaseEpisode, *, media: bool) -> list[Tool]:
    client = episode._client
    if client.run:
        client.run.recording.always_acted = [each.name for each in episode.actions]
    tools = [
        Tool(each.name, each.description, _schema(each.parameters), _action(client, each.name))
        for each in episode.actions
    ]
    if episode.files:
        name = "read_file"
        while any(tool.name == name for tool in tools):
            name = f"task_{name}"
        tools.append(_FileReader(client, media).as_tool(name))
    return tools


def _schema(parameters: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {}, **parameters}


def _action(client: Client, name: str) -> Callable[[Wait, Any], Coroutine[Any, Any, Any]]:
    return lambda wait, arguments: client.act(wait, name, arguments)


class _FileReader:
    def __init__(self, client: Client, media: bool) -> None:
        self._client, self._media = client, media
        # The last file read, since a model asks for one page after another.
        self._kept: tuple[str, bytes] | None = None

    def as_tool(self, name: str) -> Tool:
        files = self._client.start.files
        path: dict[str, Any] = {"type": "string", "description": "The file's name."}
        if len(files) <= _LISTED_FILES:
            path["enum"] = files
        page = {"type": "integer", "description": "Which page of a long text to read, from 1."}
        schema = _schema({"properties": {"path": path, "page": page}, "required": ["path"]})
        return Tool(name, "Read one of the Task's files.", schema, self._read)

    async def _read(self, wait: Wait, arguments: Any) -> Any:
        arguments = arguments if isinstance(arguments, dict) else {}
        path, page = arguments.get("path"), arguments.get("page") or 1
        if not isinstance(path, str):
            return {"error": f"path must name a file. {suggest('', self._client.start.files)}"}
        content = await self._content(wait, path)
        kind = mimetypes.guess_type(path)[0] or ""
        is_whole = len(content) <= READ_BYTES
        if kind in _MEDIA_TYPES and self._media and is_whole:
            return Media(PurePosixPath(path).name, kind, base64.b64encode(content).decode())
        if kind in _MEDIA_TYPES or b"\0" in content[:8192]:
            return {"error": f"{path} isn't text, and this tool can't show it."}
        return _page(content[:READ_BYTES].decode("utf-8-sig", "replace"), page, is_whole)

    async def _content(self, wait: Wait, path: str) -> bytes:
        kept = self._kept
        if kept is None or kept[0] != path:
            content = io.BytesIO()
            await self._client.read(wait, path, content.write, READ_BYTES + 1)
            kept = self._kept = (path, content.getvalue())
        return kept[1]


def _page(text: str, page: Any, is_whole: bool) -> Any:
    pages = max(1, -(-len(text) // PAGE_CHARS))
    if type(page) is not int or not 1 <= page <= pages:
        return {"error": f"page must be a whole number from 1 to {pages}."}
    if pages == 1:
        return text
    rest = "" if is_whole else " The file goes on past what this tool can read."
    return f"{text[(page - 1) * PAGE_CHARS : page * PAGE_CHARS]}\n[Page {page} of {pages}.{rest}]"
