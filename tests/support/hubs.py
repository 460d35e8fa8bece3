"""Real hubs for tests: in this process on a thread, or as `plural hub serve`."""

import asyncio
import contextlib
import html
import http.client
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from urllib.parse import urlencode, urlsplit

from click.testing import CliRunner

from plural import cli
from plural.protocol.errors import PluralError
from plural_external.cli import commands as kit_commands
from plural_runner.cli import commands as runner_commands
from plural_runner.hub import recorder
from plural_runner.hub.app import application
from plural_runner.hub.database import Database
from plural_runner.hub.gateway.service import Gateway
from plural_runner.hub.routing import Hub
from plural_runner.hub.settings import Settings
from plural_runner.hub.store import keys
from tests.support.processes import PLURAL, free_port, listening
from tests.support.serving import served


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()
        self.text = self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


def request(url, method="GET", body=None, headers=None):
    """Send bytes, or any other body as JSON. Follows no redirect."""
    parts = urlsplit(url)
    body = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request(method, url.split(parts.netloc, 1)[1], body, headers or {})
        return Reply(connection.getresponse())


class RunningHub:
    def __init__(self, url, database):
        self.url, self.database = url, database
        self.owner = self.key("owner")
        self.env = {"PLURAL_API_URL": url, "PLURAL_API_KEY": self.owner}

    def key(self, role, **fields):
        with self.database.writing() as connection:
            return keys.create(connection, role, **fields)[1]

    def api(self, method, path, body=None, *, key=None):
        headers = {"Authorization": f"Bearer {key or self.owner}"}
        return request(self.url + path, method, body, headers)

    def write(self, *traces, key=None):
        return self.api("POST", "/api/v1/traces", {"traces": traces}, key=key).json

    def trace_ids(self, query="", *, key=None):
        listed = self.api("GET", f"/api/v1/traces?{query}", key=key).json
        return [each["trace_id"] for each in listed["traces"]]

    def record(self, job):
        """Record a `MadeUpJob`. The caller's thread may have an event loop, as Playwright's has."""
        with mock.patch.dict(os.environ, self.env), ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, recorder.record(job.folder)).result()

    def visitor(self, key=None):
        visitor = Visitor(self.url)
        assert visitor.sign_in(key or self.owner).status == 303
        return visitor


class Visitor:
    """As much of a browser as keeps a cookie and sends a form."""

    def __init__(self, url):
        self.url, self.cookie = url, ""

    def request(self, path, method="GET", body=None, headers=None):
        reply = request(self.url + path, method, body, {"Cookie": self.cookie, **(headers or {})})
        self.cookie = reply.headers.get("Set-Cookie", self.cookie).partition(";")[0]
        return reply

    def submit(self, path, headers=None, **fields):
        token = re.search(r'name="token" value="(\w+)"', self.request("/sign-in").text)[1]
        return self.request(path, "POST", urlencode({"token": token, **fields}).encode(), headers)

    def sign_in(self, key, **fields):
        return self.submit("/sign-in", key=key, **fields)

    def read(self, path):
        """Return the text that a page shows."""
        reply = self.request(path)
        assert reply.status == 200, reply.text
        return text_of(reply.text)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


@contextlib.contextmanager
def hub_on_a_thread(data=None, url=None, gateway=None, **settings):
    """Yield a `RunningHub` on SQLite in the folder *data*, or on PostgreSQL at *url*."""
    with (
        contextlib.closing(Database.open(data, url)) as database,
        served(
            application(
                Hub(database, Settings(**settings), gateway and Gateway(gateway, database))
            ),
            "hypercorn",
        ) as address,
    ):
        yield RunningHub(address, database)


@contextlib.contextmanager
def hub_process(*flags, port=None, env=None):
    """Run `plural hub serve`. The process that this yields has a `url`."""
    port = port or free_port()
    command = [PLURAL, "hub", "serve", "--listen", f"127.0.0.1:{port}", *flags]
    with listening(command, port, env=env, stderr=subprocess.PIPE, text=True) as process:
        process.url = f"http://127.0.0.1:{port}"
        yield process


def children(process):
    files = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for file in files for pid in file.read_text().split()]


def invoke(*arguments, code=0, fails=False):
    """Run a command in this process, which is far cheaper. With *fails*, return its error."""
    for half in (runner_commands, kit_commands):
        cli.merge(cli.plural, half)
    done = CliRunner().invoke(cli.plural, list(map(str, arguments)))
    if isinstance(done.exception, PluralError):
        assert fails, done.exception
        return str(done.exception)
    if not isinstance(done.exception, SystemExit | None):
        raise done.exception
    assert done.exit_code == (2 if fails else code), done.output
    return done.stderr if fails else done
