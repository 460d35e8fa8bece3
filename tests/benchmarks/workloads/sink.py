"""Takes every tracer's uploads. `GET /count` says how many distinct replies they held."""

import gzip
import io
import re

import zstandard
from aiohttp import web

from tests.benchmarks.workloads.common import port

# LangSmith asks what the server can take. This lets it use its fastest path.
_INFO = {
    "version": "1.0.0",
    "instance_flags": {"zstd_compression_enabled": True},
    "batch_ingest_config": {
        "use_multipart_endpoint": True,
        "size_limit": 100,
        "size_limit_bytes": 20_000_000,
        "scale_up_nthreads_limit": 16,
        "scale_up_qsize_trigger": 1000,
        "scale_down_nempty_trigger": 4,
    },
}
_bodies = []


def _inflated(body):
    if body.startswith(zstandard.FRAME_HEADER):
        decompressor = zstandard.ZstdDecompressor()
        return decompressor.stream_reader(io.BytesIO(body), read_across_frames=True).read()
    return gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body


async def info(request):
    return web.json_response(_INFO)


async def count(request):
    replies = {mark for body in _bodies for mark in re.findall(rb"reply-\d+-", _inflated(body))}
    _bodies.clear()
    return web.json_response(len(replies))


async def keep(request):
    _bodies.append(await request.read())
    if request.content_type == "application/x-protobuf":
        return web.Response(content_type=request.content_type)
    return web.json_response({"accepted": 1})


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27, handler_args={"auto_decompress": False})
    app.add_routes([web.get("/info", info), web.get("/count", count), web.post("/{path:.*}", keep)])
    web.run_app(app, host="127.0.0.1", port=port(), access_log=None, print=None)
