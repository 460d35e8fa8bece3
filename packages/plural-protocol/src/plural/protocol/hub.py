"""What the kit and a hub agree on. Every request carries `Authorization: Bearer API_KEY`.

    POST /api/v1/traces         `TraceBatch` in, `TraceReceipt` out
    PUT  /api/v1/agents/NAME    `Registration` in, `Registered` out
    GET  /api/v1/agents/NAME    `Registered` out, or 404
    GET  /api/v1/key            the key's `project`, `role` and `agent`

A key belongs to one project. `?project=NAME` on any request makes the hub check that it is that
one. Refusals are `{"error": "…"}`; only 429 and 5xx are worth sending again.
"""

from typing import Any

from attrs import Factory, frozen

from plural.protocol import limits

DEFAULT_URL = "http://127.0.0.1:7587"
URL_VARIABLE = "PLURAL_API_URL"
KEY_VARIABLE = "PLURAL_API_KEY"

KEY_PATH = "/api/v1/key"
TRACES_PATH = "/api/v1/traces"
AGENTS_PATH = "/api/v1/agents"

BATCH_BYTES = 2 * limits.TRACE_BYTES
BATCH_TRACES = 500


@frozen(kw_only=True)
class TraceBatch:
    """ATIF documents, each known by its `trajectory_id` and its `agent.name`."""

    traces: list[Any]


@frozen(kw_only=True)
class RefusedTrace:
    index: int
    error: str


@frozen(kw_only=True)
class TraceReceipt:
    """A write that a final or newer one has overtaken counts as accepted: resending is safe."""

    accepted: int
    refused: list[RefusedTrace] = Factory(list)


@frozen(kw_only=True)
class Registration:
    version: str
    model: str
    url: str
    signing_key: str
    # The certificates themselves, in PEM: a path would mean nothing on another machine.
    ca_bundle: str | None = None


@frozen(kw_only=True)
class Registered:
    name: str
    project: str
    revision: str
    # Whether this request added the revision.
    created: bool = False
    latest: Registration
