"""Trace LangChain and LangGraph, and give them an episode's tools. Needs `langchain-core`."""

from typing import TYPE_CHECKING

__all__ = ["PluralCallbackHandler", "episode_tools"]

if TYPE_CHECKING:
    from plural_external.adapters.langchain import PluralCallbackHandler
    from plural_external.adapters.langchain_tools import episode_tools
else:
    _HOMES = {
        "PluralCallbackHandler": "plural_external.adapters.langchain",
        "episode_tools": "plural_external.adapters.langchain_tools",
    }

    def __getattr__(name):
        from plural._halves import load

        return load(globals(), _HOMES, name)
