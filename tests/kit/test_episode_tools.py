"""Agents that use an episode through ready-made tools or MCP, scored by real Jobs."""

import base64
import json

import agents
import aiohttp
import httpx2
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from plural.external import langchain, openai_agents, serve
from plural_external.episode.tools import PAGE_CHARS
from tests.support.serving import served
from tests.support.tally import assert_honest_success, project, run_job, tally_task

PNG = b"\x89PNG\r\n\x1a\n\0picture"
FILES = {"a.txt": ("é" * PAGE_CHARS + "the end").encode(), "b.png": PNG, "c.zip": b"PK\0\0"}
CALLS = [
    ("mark", {}),
    ("mark", {"number": -1}),
    ("label", {"name": "n", "config": "c"}),
    ("read_file", {"path": "task-resources/a.txt", "page": 2}),
    ("read_file", {"path": "a.txt"}),
    ("read_file", {"path": "task-resources/c.zip"}),
    ("close", {}),
    ("mark", {}),
    ("read_file", {"path": "task-resources/b.png"}),
]


def check_results(results):
    *texts, picture = results
    assert texts[:4] == [
        "1",
        '{"error":"No negative marks."}',
        '{"name":"n","config":"c"}',
        "the end\n[Page 2 of 2.]",
    ]
    assert "Did you mean" in texts[4]
    assert "isn't text" in texts[5]
    assert "no more actions" in texts[7]
    assert base64.b64encode(PNG).decode() in json.dumps(picture)


def graph_for(episode):
    def model(state):
        results = [message.content for message in state["messages"] if message.type == "tool"]
        if len(results) == len(CALLS):
            check_results(results)
            return {"messages": [AIMessage("ok")]}
        name, arguments = CALLS[len(results)]
        call = {"name": name, "args": arguments, "id": f"c{len(results)}"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", model).add_node("tools", ToolNode(langchain.episode_tools(episode)))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges(
        "model", lambda state: "tools" if state["messages"][-1].tool_calls else "__end__"
    )
    return graph.compile().with_config(callbacks=[langchain.PluralCallbackHandler()])


def graph_blocking(episode, run):
    return graph_for(episode).invoke({"messages": [episode.task.instructions]})


async def graph_async(episode, run):
    return await graph_for(episode).ainvoke({"messages": [episode.task.instructions]})


async def sdk_async(episode, run):
    calls = [*CALLS, ("label", "{broken")]
    script = [[function_call(*call, call_id=f"c{n}")] for n, call in enumerate(calls)]
    model = ScriptedModel([*script, [assistant_message("ok")]])
    agent = agents.Agent(name="tally", model=model, tools=openai_agents.episode_tools(episode))
    config = agents.RunConfig(tracing_disabled=True)
    result = await agents.Runner.run(agent, "Go.", max_turns=20, run_config=config)
    *results, broken = (item["output"] for item in result.to_input_list() if "output" in item)
    check_results(results)
    assert "JSON object" in broken
    return result


def sdk_blocking(episode, run):
    return sdk_async(episode, run)


def mcp_agent(mode):
    async def work(episode, run):
        url, token = episode.start.urls.mcp, episode.start.token
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            assert "mark" in [tool.name for tool in (await client.list_tools()).tools]
            marked = await client.call_tool("mark", {"number": 7})
            run.tool("mark", arguments={"number": 7}, result=marked.content[0].text)
            resources = (await client.list_resources()).resources
            uri = next(each.uri for each in resources if each.name.endswith("b.png"))
            assert base64.b64decode((await client.read_resource(uri)).contents[0].blob) == PNG
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session:
            for status, method, headers in [
                (401, "POST", {"Authorization": "Bearer wrong"}),
                (403, "POST", {"Origin": "https://example.test"}),
                (405, "GET", {}),
            ]:
                async with session.request(method, url, json=ping, headers=headers) as reply:
                    assert reply.status == status
        return "ok"

    return work


WORKS = {
    "graph-blocking": graph_blocking,
    "graph-async": graph_async,
    "sdk-blocking": sdk_blocking,
    "sdk-async": sdk_async,
    "mcp-handshake": mcp_agent("legacy"),
    "mcp-stateless": mcp_agent("auto"),
}


@pytest.fixture(scope="module", params=["http", "channel"])
def records(request, tmp_path_factory):
    with project(tmp_path_factory.mktemp("job")):
        apps = {f"/{name}": serve.app(work) for name, work in WORKS.items()}

        async def by_path(scope, receive, send):
            await apps[scope.get("path", "/sdk-async")](scope, receive, send)

        with served(by_path) as url:
            urls = {name: f"{url}/{name}" for name in WORKS}
            return run_job([tally_task("tools", FILES)], urls, transport=request.param)


def record_of(records, agent):
    return next(record for record in records if record.trial.agent == agent)


@pytest.mark.parametrize("agent", ["graph-blocking", "graph-async", "sdk-blocking", "sdk-async"])
def test_framework_agent_works_an_episode_with_ready_made_tools(records, agent):
    record = record_of(records, agent)
    assert_honest_success(record)
    assert [action.name for action in record.actions] == ["mark", "mark", "label", "close"]
    assert records.calls(record).count("mark") == 3


@pytest.mark.parametrize("agent", ["mcp-handshake", "mcp-stateless"])
def test_mcp_client_works_an_episode_whichever_way_it_travels(records, agent):
    record = record_of(records, agent)
    assert_honest_success(record)
    assert record.state.value["marks"] == [7]
