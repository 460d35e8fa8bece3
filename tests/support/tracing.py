"""A stand-in for the hub's API on loopback, and ways to read the traces that reach it."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import atif
import pytest

from plural.external import Tracer
from plural.protocol import atif as our_atif
from plural.protocol import codec, hub, identity, jsontext, limits
from plural_external.config import Config
from plural_external.tracing import tracer as tracer_module

API_KEY = "plural_test-api-key-0123456789"


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {hub.URL_VARIABLE: self.url, hub.KEY_VARIABLE: API_KEY}
        self.paths, self.batches, self.agents, self.tracers = [], [], {}, []
        # Each is (status, body) or (status, body, headers), given in place of the next reply.
        self.replies = []
        # Clear it to hold every request.
        self.open = threading.Event()
        self.open.set()

    @property
    def traces(self):
        return [valid(trace) for batch in list(self.batches) for trace in batch]

    def tracer(self, **tracing):
        agent = {"name": "bot", "version": "1.0", "model": "acme/bot"}
        fields = {"agent": agent, "plural": {"api_url": self.url}, "tracing": tracing}
        self.tracers.append(Tracer(codec.structure(fields, Config)))
        return self.tracers[-1]

    def finished(self, tracer):
        assert tracer.flush(60)
        return [trace for trace in self.traces if facts(trace)["status"] != "in_progress"]

    def only(self, tracer):
        [trace] = self.finished(tracer)
        return trace

    def answer(self, method, path, body):
        if path == hub.TRACES_PATH:
            self.batches.append(codec.structure(body, hub.TraceBatch).traces)
            return 200, hub.TraceReceipt(accepted=len(self.batches[-1]))
        name = path.removeprefix(hub.AGENTS_PATH + "/")
        before = self.agents.get(name)
        if method == "PUT":
            self.agents[name] = codec.structure(body, hub.Registration)
        if not (latest := self.agents.get(name)):
            return 404, {"error": "There is no such Agent."}
        revision = identity.revision(latest.url, latest.version)
        created = not before or identity.revision(before.url, before.version) != revision
        return 200, hub.Registered(
            name=name, project="acme", revision=revision, created=created, latest=latest
        )


class _Handler(BaseHTTPRequestHandler):
    def _handle(self):
        server = self.server
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        server.paths.append(self.path)
        server.open.wait()
        if server.replies:
            status, reply, *headers = server.replies.pop(0)
        elif self.headers["Authorization"] != f"Bearer {API_KEY}":
            status, reply, *headers = 401, {"error": "That isn't a key of this hub."}
        else:
            body = jsontext.parse(data or b"null", what="It", limit=hub.BATCH_BYTES, nesting=102)
            status, reply, *headers = server.answer(self.command, self.path.split("?")[0], body)
        encoded = codec.encode(reply)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(encoded), **dict(*headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(encoded)

    do_GET = do_PUT = do_POST = _handle

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch, tmp_path):
    """A hub, in an empty working directory, for a process that has made no tracer yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tracer_module, "_shared", {})
    monkeypatch.setenv(hub.KEY_VARIABLE, API_KEY)
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.open.set()
        for tracer in server.tracers:
            tracer.flush(60)
        server.shutdown()


@pytest.fixture
def tracer(collector):
    return collector.tracer()


@pytest.fixture
def provider(tracer):
    from opentelemetry.sdk.trace import TracerProvider

    from plural.external import otel

    provider = TracerProvider(shutdown_on_exit=False)
    otel.instrument(tracer, provider=provider)
    return provider


@pytest.fixture
def span(provider):
    return provider.get_tracer("app").start_as_current_span


def episode_run(tracer, *actions, input="Do the task.", secrets=(), send=lambda trace: None):
    return tracer.episode_run(input=input, secrets=secrets, actions=actions, send=send)


def valid(trace):
    """Check a trace against the `atif` package, a Job's reader and Harbor's stricter rules."""
    if isinstance(trace, bytes):
        trace = jsontext.parse(trace, what="The trace", limit=limits.TRACE_BYTES)
    atif.Trajectory.model_validate(trace)
    our_atif.read(trace)
    assert trace["steps"]
    for step in trace["steps"]:
        ids = [call["tool_call_id"] for call in step.get("tool_calls", ())]
        assert len(set(ids)) == len(ids)
        assert all(result["source_call_id"] in ids for result in _results(step))
        assert step["timestamp"].endswith("Z")
    return trace


def _results(step):
    return step.get("observation", {}).get("results", ())


def facts(trace):
    return trace["extra"]["plural"]


def said(trace):
    return [(step["source"], step["message"]) for step in trace["steps"]]


def model_steps(trace):
    return [step for step in trace["steps"] if step.get("llm_call_count")]


def tool_uses(trace):
    """Return (name, arguments, result) for each call that a Job would count."""
    uses = []
    for step in trace["steps"]:
        results = {result["source_call_id"]: result.get("content") for result in _results(step)}
        for call in () if step.get("is_copied_context") else step.get("tool_calls", ()):
            if call.get("extra", {}).get("plural", {}).get("executed") is not False:
                result = results.get(call["tool_call_id"])
                uses.append((call["function_name"], call["arguments"], result))
    return uses


def text(trace):
    return json.dumps(trace, ensure_ascii=False)
