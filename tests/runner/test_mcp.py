"""The episode's MCP server, through the official client, the Agents SDK's, and by hand."""

import base64

import pytest

from plural import Resource
from tests.support.apps import counting_task
from tests.support.scripted import in_background

FILES = [Resource.from_text("read me.txt", "héllo"), Resource.from_bytes("a.pdf", b"%PDF\xff\x00")]
VERSION = "io.modelcontextprotocol/protocolVersion"
META = {VERSION: "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_official_client_takes_actions_and_reads_files(score, mode, version):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def work(caller):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {caller.token}"}) as http,
            Client(
                streamable_http_client(caller.urls["mcp"], http_client=http), mode=mode
            ) as client,
        ):
            assert client.protocol_version == version
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == ["add", "note", "crash"]
            assert tools[0].input_schema == caller.start["actions"][0]["parameters"]
            added = await client.call_tool("add", {"by": 3})
            assert (added.content[0].text, added.is_error) == ("3", False)
            for name, arguments in (("add", {"by": "x"}), ("finish", {})):
                assert (await client.call_tool(name, arguments)).is_error
            text, binary = (await client.list_resources()).resources
            assert (await client.read_resource(text.uri)).contents[0].text == "héllo"
            (pdf,) = (await client.read_resource(binary.uri)).contents
            assert (base64.b64decode(pdf.blob), pdf.mime_type) == (
                b"%PDF\xff\x00",
                "application/pdf",
            )
        await caller.finish()

    scored = await score(counting_task(resources=FILES), in_background(work))
    assert scored.outcome == ("completed", 1)
    logged = [(each.name, each.refused) for each in scored.record.actions]
    assert logged == [("add", False), ("add", True), ("finish", True)]


async def test_the_agents_sdks_client_takes_actions(score):
    from agents.mcp import MCPServerStreamableHttp

    async def work(caller):
        params = {"url": caller.urls["mcp"], "headers": {"Authorization": f"Bearer {caller.token}"}}
        async with MCPServerStreamableHttp(params, client_session_timeout_seconds=60) as server:
            assert len(await server.list_tools()) == 3
            assert (await server.call_tool("add", {"by": 100})).content[0].text == "100"
            assert "done" in (await server.call_tool("add", {})).content[0].text
        await caller.finish()

    assert (await score(counting_task(expected=100), in_background(work))).outcome == (
        "completed",
        1,
    )


async def test_what_breaks_the_protocol_is_refused_as_it_prescribes(score):
    def message(method, **params):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

    def headers(method, version="2026-07-28", **more):
        return {"MCP-Protocol-Version": version, "Mcp-Method": method, **more}

    call, listing = message("tools/call", name="add", _meta=META), "tools/list"
    future = message(listing, _meta={**META, VERSION: "2099-01-01"})

    @in_background
    async def work(caller):
        url = caller.urls["mcp"]
        for body, sent, status, code in [
            (b"{", {}, 400, -32700),
            ([message("ping")], {}, 400, -32600),
            (message("ping"), {"Origin": "https://page.example"}, 403, -32600),
            (message("prompts/list"), {}, 200, -32601),
            (message("resources/read", uri="file:///etc/passwd"), {}, 200, -32602),
            (message("ping", _meta=META), headers("ping"), 404, -32601),
            (message(listing), headers(listing), 400, -32602),
            (call, headers("tools/call", **{"Mcp-Name": "note"}), 400, -32020),
            (future, headers(listing, "2099-01-01"), 400, -32022),
        ]:
            got, reply = await caller.request("POST", url, body, headers=sent)
            assert (got, reply["error"]["code"]) == (status, code)
        notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        assert await caller.request("POST", url, notification) == (202, b"")
        assert [(await caller.request(method, url))[0] for method in ("GET", "DELETE")] == [405] * 2
        assert (await caller.request("POST", url, message("ping"), token="wrong"))[0] == 401
        wrapped = headers("tools/call", **{"Mcp-Name": "=?base64?YWRk?="})
        assert (await caller.request("POST", url, call, headers=wrapped))[0] == 200
        await caller.finish()

    assert (await score(counting_task(expected=1), work)).outcome == ("completed", 1)
