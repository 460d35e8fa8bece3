"""What the built-in Harness tells a model, and what therefore identifies a baseline Agent."""

import hashlib
from typing import Any

from plural.protocol import identity, jsontext
from plural.protocol.messages import ActionSpec, EpisodeStart
from plural.protocol.text import counted
from plural_runner.definitions.agent import Agent
from plural_runner.definitions.endpoint import base_url

# Raise this with any change to the loop or its tools that could move a score.
VERSION = 2

SYSTEM_PROMPT = (
    "Carry out the user's task, using the tools if there are any. Nobody will answer questions. "
    "When you are done, reply with your final answer alone, in the form that the task asks for."
)
LAST_WORD = "No more actions can be taken. Reply with your final answer."


def revision(agent: Agent) -> str:
    """Of all that decides how *agent* behaves. Its key plays no part."""
    settings = [agent.model, agent.sampling, VERSION, SYSTEM_PROMPT, LAST_WORD]
    digest = hashlib.sha256(jsontext.dumps(settings)).hexdigest()
    return identity.revision(base_url(agent.endpoint, keyed=False), f"{agent.version}\n{digest}")


def briefing(start: EpisodeStart) -> str:
    """Put into words what an External Agent gets in its start message."""
    parts = [start.task.instructions]
    if start.task.info:
        parts.append(f"Information: {jsontext.as_text(start.task.info)}")
    if start.observation is not None:
        parts.append(f"You see: {jsontext.as_text(start.observation)}")
    if start.files:
        parts.append(f"Files: {jsontext.as_text(start.files)}")
    if start.actions:
        parts.append(f"You may take up to {counted(start.max_turns, 'action')}.")
    return "\n\n".join(parts)


def tool(action: ActionSpec) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}, **action.parameters}
    function = {"name": action.name, "description": action.description, "parameters": parameters}
    return {"type": "function", "function": function}
