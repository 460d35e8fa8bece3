"""The OpenAI API on loopback: chat completions and Responses, streamed or not.

    with openai_stub([call("lookup", id=42), say("Shipped.")]) as stub:
        OpenAI(base_url=stub.url, api_key="stub")

A script is a list of replies, used in order, or a function from a `Request` to a reply.
"""

import contextlib
import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "stub-model-2027"
PROMPT_TOKENS, COMPLETION_TOKENS, CACHED_TOKENS = 100, 10, 40

_ids = itertools.count(1)


@dataclass
class Reply:
    text: str | None = None
    # Each is (name, arguments), or (name, arguments, id). Arguments that are text go as they are.
    calls: list = field(default_factory=list)
    reasoning: str | None = None
    status: int = 200


def say(text, **more):
    return Reply(text, **more)


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def refuse(status, message):
    return Reply(message, status=status)


@dataclass
class Request:
    body: dict

    @property
    def messages(self):
        given = self.body.get("messages") or self.body["input"]
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def question(self):
        """The text of the last user message."""
        return _text([m for m in self.messages if m.get("role") == "user"][-1]["content"])

    @property
    def results(self):
        """The text of each tool result so far."""
        shown = [m for m in self.messages if m.get("role") == "tool" or "output" in m]
        return [_text(m.get("output") or m.get("content")) for m in shown]


def _text(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class Stub(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "stub"}
        self.requests = []
        self.script = script

    def reply_to(self, request):
        self.requests.append(request)
        if callable(self.script):
            return self.script(request)
        return self.script.pop(0) if self.script else refuse(400, "The script has run out.")


@contextlib.contextmanager
def openai_stub(script=()):
    with Stub(script if callable(script) else list(script)) as stub:
        threading.Thread(target=stub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield stub
        finally:
            stub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.reply_to(Request(body))
        chat = self.path.endswith("/chat/completions")
        if reply.status != 200:
            return self._send(reply.status, json.dumps({"error": {"message": reply.text}}))
        whole = _completion(reply) if chat else _response(reply, body)
        if not body.get("stream"):
            return self._send(200, json.dumps(whole))
        events = _chunks(whole, body) if chat else _events(whole)
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self._send(200, stream + ("data: [DONE]\n\n" if chat else ""), "text/event-stream")

    def _send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _calls(reply):
    for name, arguments, *given in reply.calls:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield given[0] if given else f"call_{next(_ids)}", {"name": name, "arguments": text}


def _completion(reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": function} for id, function in _calls(reply)
        ]
    reason = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{next(_ids)}",
        "object": "chat.completion",
        "created": 1,
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        },
    }


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _chunks(completion, request):
    choice = completion["choices"][0]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": ""}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: half} for half in _halves(message.get(name))]
    for index, asked in enumerate(message.get("tool_calls", ())):
        opening = {**asked, "index": index, "function": {**asked["function"], "arguments": ""}}
        deltas.append({"tool_calls": [opening]})
        for half in _halves(asked["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    chunk = {**completion, "object": "chat.completion.chunk", "usage": None}
    for delta in [*deltas, {}]:
        reason = None if delta else choice["finish_reason"]
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield {**chunk, "choices": [], "usage": completion["usage"]}


def _response(reply, request):
    output = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": summary})
    if reply.text is not None:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{next(_ids)}", "status": "completed"}
        output.append({**item, "role": "assistant", "content": content})
    for id, function in _calls(reply):
        item = {"type": "function_call", "id": f"fc_{next(_ids)}", "status": "completed"}
        output.append({**item, "call_id": id, **function})
    return {
        "id": f"resp_{next(_ids)}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": MODEL,
        "instructions": request.get("instructions"),
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": PROMPT_TOKENS,
            "output_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _events(response):
    numbers = itertools.count()

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    started = {**response, "status": "in_progress", "output": [], "usage": None}
    yield event("created", response=started)
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {
            name: type(item[name])() for name in ("content", "arguments", "summary") if name in item
        }
        yield event("output_item.added", output_index=index, item={**item, **empty})
        for part in item.get("summary", ()):
            at = {**place, "summary_index": 0}
            yield event("reasoning_summary_part.added", **at, part={**part, "text": ""})
            yield event("reasoning_summary_text.delta", **at, delta=part["text"])
        for part in item.get("content", ()):
            at = {**place, "content_index": 0}
            yield event("content_part.added", **at, part={**part, "text": ""})
            for half in _halves(part["text"]):
                yield event("output_text.delta", **at, delta=half, logprobs=[])
            yield event("output_text.done", **at, text=part["text"], logprobs=[])
            yield event("content_part.done", **at, part=part)
        for half in _halves(item.get("arguments")):
            yield event("function_call_arguments.delta", **place, delta=half)
        yield event("output_item.done", output_index=index, item=item)
    yield event("completed", response=response)
