"""An episode as LangChain tools."""

from typing import Any

from langchain_core.tools import BaseTool

from plural_external.episode.api import BaseEpisode
from plural_external.episode.link import Awaited, Blocking, complete
from plural_external.episode.tools import Media, tools_of


class _EpisodeTool(BaseTool):
    """Unlike `StructuredTool`, this keeps an action's parameter called `config` or `self`."""

    tool: Any

    def _run(self, /, **arguments: Any) -> Any:
        return _content(complete(self.tool.call(Blocking, arguments)))

    async def _arun(self, /, **arguments: Any) -> Any:
        return _content(await self.tool.call(Awaited, arguments))


def episode_tools(episode: BaseEpisode, *, media: bool = True) -> list[BaseTool]:
    """One tool for each action, and `read_file` if the Task has files. All are sync and async.

    Turn *media* off for a model API that takes no image or PDF in a tool's result.
    """
    return [
        _EpisodeTool(tool=t, name=t.name, description=t.description, args_schema=t.parameters)
        for t in tools_of(episode, media=media)
    ]


def _content(result: str | Media) -> str | list[dict[str, str]]:
    if isinstance(result, str):
        return result
    block = {"base64": result.base64, "mime_type": result.type}
    if result.type.startswith("image/"):
        return [{"type": "image", **block}]
    return [{"type": "file", "filename": result.name, **block}]
