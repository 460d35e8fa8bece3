"""The MCP door: each action is a tool and each file a resource.

It speaks both the handshake revisions and the stateless one, keeps no session, and answers each
POST with one JSON message. There is no `finish` tool, since it would cut off the agent's trace.
"""

import asyncio
import base64
import binascii
import mimetypes
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from plural.protocol import identity, jsontext, limits
from plural.protocol.errors import InputError, TooLargeError
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"
# A resource is read whole, into one message.
RESOURCE_BYTES = 8 * limits.MIB

_META = "io.modelcontextprotocol/"
_FILE_URI = "plural://files/"
_CAPABILITIES: dict[str, Any] = {"tools": {}, "resources": {}}
_SERVER = {"name": "plural", "version": "1"}

_PARSE, _INVALID, _NO_METHOD, _BAD_PARAMS = -32700, -32600, -32601, -32602
_HEADER_MISMATCH, _BAD_VERSION = -32020, -32022


class _RpcError(Exception):
    """*status* is the HTTP status, where it is the same in both flows."""

    def __init__(
        self, code: int, message: str, status: int | None = None, data: Any = None
    ) -> None:
        self.status = status
        self.fields = {"code": code, "message": message} | ({"data": data} if data else {})


async def answer(
    episode: LiveEpisode, body: bytes, headers: Mapping[str, str]
) -> tuple[int, bytes]:
    message: dict[str, Any] = {}
    stateless = False
    try:
        _refuse_foreign_pages(headers.get("origin"))
        message = _one_message(episode, body)
        if "id" not in message or "method" not in message:
            return 202, b""
        method, params = message["method"], message.get("params") or {}
        if stateless := _is_stateless(method, params, headers):
            _check_envelope(method, params, headers)
        result = await _call(episode, method, params, stateless)
    except _RpcError as error:
        stateless_status = 404 if error.fields["code"] == _NO_METHOD else 400
        reply = {"jsonrpc": "2.0", "id": message.get("id"), "error": error.fields}
        return error.status or (stateless_status if stateless else 200), jsontext.dumps(reply)
    if stateless:
        result["resultType"] = "complete"
        if method != "tools/call":
            result |= {"ttlMs": 0, "cacheScope": "private"}
    return 200, jsontext.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})


def _refuse_foreign_pages(origin: str | None) -> None:
    """Only a browser sends an Origin, and no page but a local tool's has business here."""
    try:
        if origin is None or identity.is_loopback(urlsplit(origin).hostname or ""):
            return
    except ValueError:
        pass
    raise _RpcError(_INVALID, "Requests from web pages are refused.", 403)


def _one_message(episode: LiveEpisode, body: bytes) -> dict[str, Any]:
    try:
        # The arguments lie two levels down.
        message = episode.mask.parse(
            body, what="The request", limit=limits.ACTION_BYTES, nesting=limits.NESTING + 2
        )
    except TooLargeError as error:
        raise _RpcError(_INVALID, str(error), 413) from None
    except InputError as error:
        raise _RpcError(_PARSE, str(error), 400) from None
    if (
        not isinstance(message, dict)
        or message.get("jsonrpc") != "2.0"
        or type(message.get("id", 0)) not in (str, int)
        or not isinstance(message.get("method", ""), str)
        or not isinstance(message.get("params") or {}, dict)
    ):
        raise _RpcError(_INVALID, "Send one JSON-RPC 2.0 message in each request.", 400)
    return message


def _meta(params: dict[str, Any]) -> dict[str, Any]:
    meta = params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def _is_stateless(method: str, params: dict[str, Any], headers: Mapping[str, str]) -> bool:
    return method != "initialize" and (
        method == "server/discover"
        or f"{_META}protocolVersion" in _meta(params)
        or headers.get("mcp-protocol-version") not in (None, *HANDSHAKE_VERSIONS)
    )


def _check_envelope(method: str, params: dict[str, Any], headers: Mapping[str, str]) -> None:
    meta = _meta(params)
    for name in ("protocolVersion", "clientCapabilities"):
        if _META + name not in meta:
            raise _RpcError(_BAD_PARAMS, f"params._meta must have {_META}{name}.")
    version = meta[f"{_META}protocolVersion"]
    repeated = {"mcp-protocol-version": version, "mcp-method": method}
    if field := {"tools/call": "name", "resources/read": "uri"}.get(method):
        repeated["mcp-name"] = params.get(field)
    for header, value in repeated.items():
        if _unwrapped(headers.get(header)) != value:
            raise _RpcError(_HEADER_MISMATCH, f"The {header} header must match the body.")
    if version != STATELESS_VERSION:
        data = {"supported": [STATELESS_VERSION, *HANDSHAKE_VERSIONS], "requested": version}
        raise _RpcError(_BAD_VERSION, "That protocol version isn't supported.", data=data)


def _unwrapped(header: str | None) -> str | None:
    if header and header.startswith("=?base64?") and header.endswith("?="):
        try:
            return base64.b64decode(header[9:-2].encode(), validate=True).decode()
        except (binascii.Error, UnicodeError):
            return None
    return header


async def _call(
    episode: LiveEpisode, method: str, params: dict[str, Any], stateless: bool
) -> dict[str, Any]:
    match method:
        case "tools/call":
            return await _call_tool(episode, params, stateless)
        case "tools/list":
            tools = [
                {"name": spec.name, "description": spec.description, "inputSchema": spec.parameters}
                for spec in episode.actions.values()
            ]
            return {"tools": tools}
        case "resources/list":
            return {"resources": [{**_resource(name), "name": name} for name in episode.files]}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "resources/read":
            return {"contents": [await _read(episode, params.get("uri"))]}
        case "server/discover":
            return {
                "supportedVersions": [STATELESS_VERSION],
                "capabilities": _CAPABILITIES,
                "_meta": {f"{_META}serverInfo": _SERVER},
            }
        case "initialize":
            asked = params.get("protocolVersion")
            version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return {
                "protocolVersion": version,
                "capabilities": _CAPABILITIES,
                "serverInfo": _SERVER,
            }
        case "ping" if not stateless:
            return {}
    raise _RpcError(_NO_METHOD, "That method isn't offered.")


async def _call_tool(
    episode: LiveEpisode, params: dict[str, Any], stateless: bool
) -> dict[str, Any]:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise _RpcError(_BAD_PARAMS, "params.name must be the name of a tool.")
    try:
        observation, is_error, done = await episode.act(
            name, {} if arguments is None else arguments
        )
    except InputError as error:
        raise _RpcError(_BAD_PARAMS, str(error)) from None
    except RefusalError as error:
        # As a result and not a failure of the protocol, so that a model reads it and stops.
        observation, is_error, done = {"error": str(error)}, True, True
    result = {
        "content": [{"type": "text", "text": jsontext.as_text(observation)}],
        "isError": is_error,
        "_meta": {"plural/done": done},
    }
    if isinstance(observation, dict) or (stateless and isinstance(observation, list)):
        result["structuredContent"] = observation
    return result


def _resource(name: str) -> dict[str, str]:
    media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return {"uri": _FILE_URI + quote(name), "mimeType": media_type}


async def _read(episode: LiveEpisode, uri: Any) -> dict[str, str]:
    name = unquote(uri.removeprefix(_FILE_URI)) if isinstance(uri, str) else ""
    try:
        path = episode.file(name)
    except RefusalError as error:
        raise _RpcError(_BAD_PARAMS, str(error)) from None
    if path.stat().st_size > RESOURCE_BYTES:
        problem = f"That file is over {RESOURCE_BYTES:,} bytes. Download it as an episode's file."
        raise _RpcError(_BAD_PARAMS, problem)
    data = await asyncio.to_thread(path.read_bytes)
    try:
        text = data.decode()
    except UnicodeError:
        text = None
    # Control characters would grow sixfold as JSON.
    if text is None or len(jsontext.dumps(text)) > len(data) * 3 // 2 + 16:
        return {**_resource(name), "blob": base64.b64encode(data).decode()}
    return {**_resource(name), "text": text}
