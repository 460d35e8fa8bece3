"""Trace the OpenAI Agents SDK, and give it an episode's tools. Needs `openai-agents`."""

from typing import TYPE_CHECKING

__all__ = ["episode_tools", "install"]

if TYPE_CHECKING:
    from plural_external.adapters.openai_agents import install
    from plural_external.adapters.openai_agents_tools import episode_tools
else:
    _HOMES = {
        "install": "plural_external.adapters.openai_agents",
        "episode_tools": "plural_external.adapters.openai_agents_tools",
    }

    def __getattr__(name):
        from plural._halves import load

        return load(globals(), _HOMES, name)
