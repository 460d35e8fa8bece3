"""The OpenAI stub as a provider that checks a key, lists models and has faults.

with provider([failing(503), cut(say("Half of this"))]) as stub: ...
"""

import contextlib
import json
import threading
from dataclasses import dataclass, field

from tests.support import openai_stub
from tests.support.openai_stub import Reply

KEY = "sk-provider/only+0123456789abcdefXYZ"
SECRET = "TEST_MODEL_TOKEN"


@dataclass
class Faulty(Reply):
    headers: dict = field(default_factory=dict)
    # Turns the body that would have been sent into the one that is.
    rewrite: object = None
    # Halfway through the body: drop the connection, or wait for an Event.
    drop: bool = False
    gate: threading.Event | None = None


def failing(status, message="Trouble.", **headers):
    return Faulty(
        message, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


def cut(reply):
    return Faulty(**vars(reply), drop=True)


def held(reply, gate):
    return Faulty(**vars(reply), gate=gate)


def rewritten(reply, rewrite):
    return Faulty(**vars(reply), rewrite=rewrite)


def verdict(score, reasons="It matches."):
    return Reply(json.dumps({"reasons": reasons, "score": score}))


class _Handler(openai_stub._Handler):
    def do_GET(self):
        self.server.current.reply = None
        listed = [{"id": name, "owned_by": "org-of-the-team"} for name in ("small", "large")]
        self._send(200, json.dumps({"data": listed}))

    def _send(self, status, text, kind="application/json"):
        reply, sent_key = self.server.current.reply, self.headers["Authorization"]
        self.server.keys.append(sent_key)
        if sent_key not in (None, f"Bearer {KEY}"):
            refusal = {"error": {"message": f"Incorrect API key provided: {sent_key}"}}
            return super()._send(401, json.dumps(refusal))
        if not isinstance(reply, Faulty):
            return super()._send(status, text, kind)
        data = (reply.rewrite(text) if reply.rewrite else text).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(data),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(data[: len(data) // 2])
            if reply.gate:
                reply.gate.wait(120)
            if not reply.drop:
                self.wfile.write(data[len(data) // 2 :])


@contextlib.contextmanager
def provider(script=()):
    """Yield the stub, with the `Authorization` of each request in `keys`."""
    with openai_stub.openai_stub(script) as stub:
        stub.RequestHandlerClass, stub.current, stub.keys = _Handler, threading.local(), []
        stub.block_on_close = False
        scripted = stub.reply_to

        def reply_to(request):
            stub.current.reply = scripted(request)
            return stub.current.reply

        stub.reply_to = reply_to
        yield stub


def everything_under(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file()).decode(
        errors="replace"
    )
