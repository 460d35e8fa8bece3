"""Real hubs for tests: in this process on a thread, or as `plural hub serve`."""

import contextlib
import http.client
import json
import subprocess
from urllib.parse import urlsplit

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
