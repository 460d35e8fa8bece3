"""Run an agent whose model replies at once: four tool calls, then an answer.

The figure is the CPU time of all threads, through to the sink, less that of the same run untraced.
The framework's own upload is off on every side.
"""

import asyncio
import itertools
import os
import sys
import types

from tests.benchmarks.workloads import common, tracers
from tests.support import openai_stub

RUNS, MODEL_CALLS = 40, 5
SYSTEM = "You track orders."

_replies = itertools.count()


def lookup(order: str) -> str:
    """Find an order."""
    return f"{order} shipped"


def reply_after(results):
    """Return the model's text and, if it isn't done, the order that it looks up."""
    text = f"reply-{next(_replies)}-".ljust(200, "x")
    return text, str(results) if results < MODEL_CALLS - 1 else None


class LangGraph:
    def __init__(self):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        class Model(BaseChatModel):
            _llm_type = "instant"

            def _generate(self, messages, **_):
                text, order = reply_after(sum(message.type == "tool" for message in messages))
                calls = [{"name": "lookup", "args": {"order": order}, "id": order}] if order else []
                message = AIMessage(text, tool_calls=calls)
                return ChatResult(generations=[ChatGeneration(message=message)])

        def think(state):
            return {"messages": [model.invoke([("system", SYSTEM), *state["messages"]])]}

        model, builder = Model(), StateGraph(MessagesState)
        builder.add_node("model", think).add_node("tools", ToolNode([lookup]))
        builder.add_edge(START, "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", tools_condition)
        self._graph, self._callbacks = builder.compile(), []

    def run(self):
        state = self._graph.invoke({"messages": ["Track them."]}, {"callbacks": self._callbacks})
        assert len(state["messages"]) == 2 * MODEL_CALLS

    def plural(self):
        from plural.external.langchain import PluralCallbackHandler

        tracer = tracers.plural_tracer()
        self._callbacks = [PluralCallbackHandler(tracer)]
        return tracer

    def langsmith(self):
        from langchain_core.tracers import LangChainTracer

        client = _langsmith()
        self._callbacks = [LangChainTracer(client=client)]
        return client

    def langfuse(self):
        from langfuse.langchain import CallbackHandler

        client = _langfuse()
        self._callbacks = [CallbackHandler()]
        return client


class AgentsSdk:
    def __init__(self):
        import agents
        from openai.types.responses import Response

        class Model(agents.OpenAIResponsesModel):
            async def _fetch_response(self, instructions, input, *_, **__):
                text, order = reply_after(sum("output" in item for item in input))
                reply = openai_stub.Reply(text, [("lookup", {"order": order})] if order else [])
                return Response(**openai_stub._response(reply, {"instructions": instructions}))

        agents.set_trace_processors([])
        model = Model("m", types.SimpleNamespace(base_url=common.url()))
        tools = [agents.function_tool(lookup)]
        self._agent = agents.Agent(name="Orders", instructions=SYSTEM, model=model, tools=tools)
        self._run, self._loop = agents.Runner.run, asyncio.new_event_loop()

    def run(self):
        result = self._loop.run_until_complete(self._run(self._agent, "Track them."))
        assert len(result.raw_responses) == MODEL_CALLS

    def plural(self):
        from plural.external import openai_agents

        tracer = tracers.plural_tracer()
        openai_agents.install(tracer, replace=True)
        return tracer

    def plural_otel(self):
        from plural.external import otel

        tracer = tracers.plural_tracer()
        otel.instrument(tracer)
        self._emit_spans()
        return tracer

    def langsmith(self):
        import agents
        from langsmith.integrations.openai_agents_sdk import OpenAIAgentsTracingProcessor

        os.environ["LANGSMITH_TRACING"] = "true"
        client = _langsmith()
        agents.set_trace_processors([OpenAIAgentsTracingProcessor(client=client)])
        return client

    def langfuse(self):
        client = _langfuse()
        self._emit_spans()
        return client

    def spans(self):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        self._emit_spans()

    def _emit_spans(self):
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

        OpenAIAgentsInstrumentor().instrument()


def _langsmith():
    from langsmith import Client

    # Also for any client that the library makes for itself.
    os.environ.update(LANGSMITH_ENDPOINT=common.url(), LANGSMITH_API_KEY="local")
    return Client()


def _langfuse():
    from langfuse import Langfuse

    return Langfuse(public_key="pk-local", secret_key="sk-local", base_url=common.url())


def main(framework, tool):
    agent = {"langgraph": LangGraph, "agents_sdk": AgentsSdk}[framework]()

    def work():
        for _ in range(RUNS):
            agent.run()

    def cpu_seconds(tracer):
        flush, replies = (tracer.flush, RUNS * MODEL_CALLS) if tracer else (lambda: None, 0)
        return tracers.cpu_seconds(work, flush, replies=replies, rounds=3)[1]

    untraced = cpu_seconds(None)
    traced = cpu_seconds(getattr(agent, tool)())
    common.leave(
        {"ms added": (traced - untraced) / RUNS * 1e3, "ms untraced": untraced / RUNS * 1e3}
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
