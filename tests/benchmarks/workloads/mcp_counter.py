"""The `mcp` SDK at its fastest: JSON replies, uvloop and httptools, and one connection a lane.

Timed from the first connection to the last action. Nothing is recorded or scored. Against Plural
a client connects for each episode, since each has its own address and token.
"""

import collections
import sys
import uuid

from tests.benchmarks.workloads import common, mcp_clients


def serve():
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server, counts = MCPServer("counter", log_level="ERROR"), collections.Counter()

    @server.tool(structured_output=False)
    async def add(episode: str, by: int) -> str:
        counts[episode] += by
        return str(counts[episode])

    app = server.streamable_http_app(json_response=True)
    uvicorn.run(app, port=common.port(), log_level="error")


async def lane(episodes):
    async def add():
        return int(await call("add", arguments))

    async with getattr(mcp_clients, sys.argv[1])(f"{common.url()}/mcp", {}) as call:
        for _ in episodes:
            arguments = {"episode": uuid.uuid4().hex, "by": 1}
            await common.count(add)


if __name__ == "__main__":
    serve() if sys.argv[1] == "serve" else common.time_lanes(lane)
