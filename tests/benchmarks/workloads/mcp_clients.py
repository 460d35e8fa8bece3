"""Two MCP clients, each used against both servers. Both yield `call(tool, arguments)`.

The SDK's client costs more CPU than either server, so the bare one is what compares servers.
"""

import contextlib
import itertools

import aiohttp

_VERSION = "2026-07-28"
_META = {
    "io.modelcontextprotocol/protocolVersion": _VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@contextlib.asynccontextmanager
async def sdk(url, headers):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def call(tool, arguments):
        return (await client.call_tool(tool, arguments)).content[0].text

    # The address is plain HTTP, and loading certificates would cost more than the episode.
    async with (
        httpx2.AsyncClient(headers=headers, verify=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield call


@contextlib.asynccontextmanager
async def posting(url, headers):
    numbers = itertools.count()
    headers = {
        **headers,
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": _VERSION,
        "mcp-method": "tools/call",
    }

    async def call(tool, arguments):
        params = {"name": tool, "arguments": arguments, "_meta": _META}
        request = {"jsonrpc": "2.0", "id": next(numbers), "method": "tools/call", "params": params}
        async with http.post(url, json=request, headers={"mcp-name": tool}) as reply:
            return (await reply.json())["result"]["content"][0]["text"]

    async with aiohttp.ClientSession(headers=headers) as http:
        yield call
