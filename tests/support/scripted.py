"""An agent service written by hand, without the kit, that does whatever a test scripts."""

import asyncio
import contextlib
import json
import os
import threading
import time
from urllib.parse import quote

import aiohttp
from aiohttp import web

from plural import Agent, External
from plural.protocol import signing
from plural.protocol.errors import SignatureError

KEY = "whsec_" + "cGx1cmFsLXRlc3RzLW9ubHktbm90LWEtc2VjcmV0ISE="
SECRET = "TEST_SIGNING_KEY"


class Caller:
    """One episode, as its agent sees it. Requests return (status, parsed body)."""

    def __init__(self, service, start):
        self.service, self.start = service, start
        self.token, self.urls, self.task = start["token"], start["urls"], start["task"]

    async def request(self, method, url, body=None, *, token=None, headers=None):
        async with self.service.http.request(
            method,
            url,
            data=body if body is None or isinstance(body, bytes) else json.dumps(body),
            headers={"Authorization": f"Bearer {token or self.token}", **(headers or {})},
        ) as response:
            data = await response.read()
        self.service.received.append(data)
        is_json = response.content_type == "application/json"
        return response.status, json.loads(data) if is_json else data

    async def act(self, name, /, **arguments):
        return await self.request("POST", f"{self.urls['actions']}/{quote(name)}", arguments)

    async def read(self, name):
        return await self.request("GET", f"{self.urls['files']}/{quote(name)}")

    async def trace(self, document):
        return await self.request("POST", self.urls["trace"], document)

    async def finish(self, response=None, *, error=None):
        body = {"error": error} if error else {"response": response}
        return await self.request("POST", self.urls["finish"], body)

    def later(self, work):
        """Accept the episode, and run the coroutine *work* after replying."""
        self.service.background.append(asyncio.ensure_future(work))
        return web.Response(status=202)


class ScriptedService:
    """`script(caller)` returns a dict to send as the first reply, or any aiohttp response."""

    def __init__(self, script, *, key=KEY, tls=None):
        self.script, self.key, self.tls = script, key, tls
        self.starts, self.received, self.requests, self.background = [], [], [], []
        self.ping_status = 200

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        app = web.Application(client_max_size=2**24)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.tls, backlog=4096).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}/plural"
        return self

    async def __aexit__(self, kind, *_):
        try:
            if kind is None:
                await asyncio.gather(*self.background)
        finally:
            for task in self.background:
                task.cancel()
            await self.http.close()
            await self._runner.cleanup()

    def routes(self):
        return [web.post("/plural", self._handle)]

    async def _handle(self, request):
        body = await request.read()
        self.requests.append((body, dict(request.headers)))
        self.received.append(body + repr(request.raw_headers).encode())
        try:
            keys = signing.parse_keys(self.key, source="key")
            signing.verify(body, request.headers, keys, now=time.time())
        except SignatureError as error:
            return web.json_response({"error": str(error)}, status=401)
        message = json.loads(body)
        if message["type"] == "ping":
            return web.Response(status=self.ping_status)
        self.starts.append(message)
        caller = Caller(self, message)
        caller.http_request = request
        reply = await self.script(caller)
        return web.json_response(reply) if isinstance(reply, dict) else reply

    def agent(self, name="vendor", **external):
        return agent_at(self.url, name, **external)


def agent_at(url, name="vendor", **external):
    return Agent(name=name, external=External(**{"url": url, "signing_key": SECRET, **external}))


def in_background(work):
    """Script a service that accepts at once and then runs `work(caller)`."""

    async def script(caller):
        return caller.later(work(caller))

    return script


def answering(answer):
    """Script a service that replies with *answer*, or with `answer(task)`."""

    async def script(caller):
        return {"response": answer(caller.task) if callable(answer) else answer}

    return script


@contextlib.contextmanager
def on_a_thread(service):
    """Run *service* beside a test that blocks, such as one that calls the command."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(service.__aenter__(), loop).result()
        try:
            yield service
        except BaseException:
            asyncio.run_coroutine_threadsafe(service.__aexit__(Exception), loop).result()
            raise
        asyncio.run_coroutine_threadsafe(service.__aexit__(None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def write_agent(root, url, name="vendor", *, version="0.1.0"):
    folder = root / "agents" / name
    folder.mkdir(parents=True, exist_ok=True)
    external = f"  url: {url}\n  signing_key: {SECRET}\n  version: {version}\n"
    (folder / "agent.yaml").write_text(f"name: {name}\nmodel: acme/{name}\nexternal:\n{external}")


def trace_of(*steps, **fields):
    """Return an ATIF document. A step is an agent's message, or the step's own fields."""
    numbered = [
        {"step_id": number, "source": "agent", "message": ""}
        | (step if isinstance(step, dict) else {"message": step})
        for number, step in enumerate(steps, 1)
    ]
    agent = {"name": "vendor", "version": "1"}
    return {"schema_version": "ATIF-v1.8", "agent": agent, "steps": numbered, **fields}


def calling(*names, **fields):
    calls = [
        {"tool_call_id": os.urandom(4).hex(), "function_name": name, "arguments": {}}
        for name in names
    ]
    return {"tool_calls": calls, **fields}
