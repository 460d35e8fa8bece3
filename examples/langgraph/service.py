"""A LangGraph agent that takes episodes from Plural Jobs."""

import os

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from plural.external import serve
from plural.external.langchain import PluralCallbackHandler, episode_tools

PROMPT = "Do the task with your tools. Read its files first, and end with a short summary."

model = ChatOpenAI(model=os.environ["OPENAI_MODEL"], use_responses_api=True)
handler = PluralCallbackHandler()


def build_graph(tools):
    def think(state):
        return {
            "messages": [model.bind_tools(tools).invoke([("system", PROMPT), *state["messages"]])]
        }

    graph = StateGraph(MessagesState)
    graph.add_node("think", think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


def work(episode, run):
    graph = build_graph(episode_tools(episode))
    state = {"messages": [("user", episode.task.instructions)]}
    # The last AI message of the state becomes the answer.
    return graph.invoke(state, config={"callbacks": [handler]})


app = serve.app(work)
