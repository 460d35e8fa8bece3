"""One small agent in each framework, all with the same tool and talking to the OpenAI stub."""

import json

from tests.support.openai_stub import Reply, say
from tests.support.tracing import facts, model_steps, said, tool_uses

SYSTEM = "You track orders."
LOOKUP = {
    "name": "lookup",
    "description": "Find an order.",
    "parameters": {"type": "object", "properties": {"order": {"type": "string"}}},
}


def lookup(order: str) -> str:
    """Find an order."""
    if order == "lost":
        raise LookupError("no such order")
    return f"{order} shipped"


def two_lookups(request):
    """The model's script: look up two orders at once, then answer."""
    if request.results:
        return say(f"Both of {request.question} shipped.")
    return Reply("Looking.", [("lookup", {"order": request.question + n}) for n in "12"])


def assert_two_lookups(trace, question="A"):
    answer = f"Both of {question} shipped."
    assert sorted(said(trace)[:2]) == [("system", SYSTEM), ("user", question)]
    assert said(trace)[2:] == [("agent", "Looking."), ("agent", answer)]
    assert tool_uses(trace) == [
        ("lookup", {"order": question + n}, f"{question}{n} shipped") for n in "12"
    ]
    assert len(model_steps(trace)) == 2
    totals = trace["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_completion_tokens"]) == (200, 20)
    assert (facts(trace)["status"], facts(trace)["answer"]) == ("completed", answer)


def chat_loop(client, question, *, stream=False, history=()):
    messages = [{"role": "system", "content": SYSTEM}, *history]
    messages.append({"role": "user", "content": question})
    while True:
        request = {"model": "m", "messages": messages}
        request["tools"] = [{"type": "function", "function": LOOKUP}]
        if stream:
            usage = {"include_usage": True}
            chunks = client.chat.completions.create(**request, stream=True, stream_options=usage)
            message = _assembled(chunks)
        else:
            message = client.chat.completions.create(**request).choices[0].message.to_dict()
        messages.append(message)
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            result = lookup(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _assembled(chunks):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(chunk)
    return state.get_final_completion().choices[0].message.to_dict(exclude_none=True)


def responses_loop(client, question, *, stream=False):
    items = [{"role": "user", "content": question}]
    while True:
        response = client.responses.create(
            model="m",
            instructions=SYSTEM,
            input=items,
            tools=[{"type": "function", **LOOKUP}],
            stream=stream,
        )
        if stream:
            response = list(response)[-1].response
        items += [item.to_dict() for item in response.output]
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        for call in calls:
            result = lookup(**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


def chat_model(stub, **options):
    from langchain_openai import ChatOpenAI

    options = {"stream_usage": True, "max_retries": 0, **options}
    return ChatOpenAI(model="m", base_url=stub.url, api_key="stub", **options)


def graph(stub, tools=(lookup,), *, checkpointer=None, **options):
    from langchain_core.runnables import RunnableLambda
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    prompt = RunnableLambda(lambda state: [("system", SYSTEM), *state["messages"]])
    model = chat_model(stub, **options).bind_tools(tools)
    builder = StateGraph(MessagesState)
    builder.add_node("model", prompt | model | (lambda reply: {"messages": [reply]}))
    builder.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", tools_condition)
    return builder.compile(checkpointer)


def sdk_agent(stub, api="responses", **options):
    import agents
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=stub.url, api_key="stub", max_retries=0)
    kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
    defaults = {
        "name": "Orders",
        "instructions": SYSTEM,
        "tools": [agents.function_tool(lookup)],
        "model_settings": agents.ModelSettings(include_usage=True),
    }
    return agents.Agent(model=kind("m", client), **defaults | options)


def long_history(turns):
    return [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(turns)]
