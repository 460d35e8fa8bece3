"""An episode as tools of the OpenAI Agents SDK."""

from typing import Any

from agents import FunctionTool, ToolOutputFileContent, ToolOutputImage
from agents import Tool as AgentTool

from plural.protocol import jsontext
from plural.protocol.errors import InputError
from plural_external.episode.api import BaseEpisode
from plural_external.episode.link import Awaited
from plural_external.episode.tools import Tool, tools_of


def episode_tools(episode: BaseEpisode, *, media: bool = True) -> list[AgentTool]:
    """One tool for each action, and `read_file` if the Task has files.

    Turn *media* off for a model API that takes no image or PDF in a tool's result.
    """
    return [_wrap(tool) for tool in tools_of(episode, media=media)]


def _wrap(tool: Tool) -> FunctionTool:
    async def invoke(_: Any, arguments: str) -> Any:
        result = await tool.call(Awaited, _parsed(arguments))
        if isinstance(result, str):
            return result
        data = f"data:{result.type};base64,{result.base64}"
        if result.type.startswith("image/"):
            return ToolOutputImage(image_url=data)
        return ToolOutputFileContent(file_data=data, filename=result.name)

    # A strict schema would make optional parameters required.
    return FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=tool.parameters,
        on_invoke_tool=invoke,
        strict_json_schema=False,
    )


def _parsed(arguments: str) -> Any:
    try:
        return jsontext.loads(arguments.encode(errors="replace") or b"{}")
    except InputError:
        # Sent as it is, so that the Job sees the attempt that the trace will show.
        return arguments
