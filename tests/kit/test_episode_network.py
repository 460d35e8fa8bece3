"""`Episode` on a bad network, against a server that misbehaves as a Job never would."""

import asyncio
import http.server
import json
import os
import random
import select
import socket
import ssl
import subprocess
import sys
import threading

import pytest
import trustme

from plural.external import Episode, EpisodeError, JobUnreachableError
from plural.protocol import codec, messages
from plural.protocol.errors import InputError
from plural_external.episode import http_link
from plural_external.http import request
from tests.support.serving import start_message

FILE = random.Random(1).randbytes(1_000_000)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.respond(json.dumps({"observation": "ok", "done": False}).encode())

    def do_GET(self):
        self.respond(FILE)

    def do_CONNECT(self):
        """As a proxy, send every host to the server's `target`."""
        self.server.seen.append(self)
        self.close_connection = True
        self.send_response(200 if self.server.target else 407)
        self.end_headers()
        if self.server.target:
            with socket.create_connection(self.server.target) as far:
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    def respond(self, body):
        self.server.seen.append(Seen(self.path, self.headers, self.client_address))
        fault = self.server.faults.pop(0) if self.server.faults else 200
        self.close_connection = fault in ("drop", "cut")
        if fault != "drop":
            self.send_response(200 if fault == "cut" else fault)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body[: len(body) * 2 // 3] if fault == "cut" else body)

    def log_message(self, *_):
        pass


class Seen:
    def __init__(self, path, headers, client):
        self.path, self.headers, self.client = path, headers, client


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http_link, "RESEND_PAUSES", (0, 0, 0))
    servers = []

    def start(*faults, certificate=None, target=None):
        made = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        made.seen, made.faults, made.target = [], list(faults), target
        made.handle_error = lambda *_: None
        made.url = f"{'https' if certificate else 'http'}://127.0.0.1:{made.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            made.socket = context.wrap_socket(made.socket, server_side=True)
        threading.Thread(target=made.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(made)
        return made

    yield start
    for each in servers:
        each.shutdown()
        each.socket.close()


@pytest.fixture
def authority(tmp_path):
    made = trustme.CA()
    made.file = tmp_path / "ca.pem"
    made.cert_pem.write_to_path(made.file)
    return made


def episode_of(job, **fields):
    return Episode(start_message(job=job.url, **fields))


def test_episodes_share_one_connection(server):
    job = server()
    for _ in range(3):
        episode = episode_of(job)
        assert (episode.act("look"), episode.read("a.bin")) == ("ok", FILE)
    assert len({seen.client for seen in job.seen}) == 1


def get_at_once(job, count, monkeypatch, *, on_arrival=lambda: None):
    """Send *count* requests together, with two turns between them."""
    monkeypatch.setattr("plural_external.http.TURNS", 2)
    monkeypatch.setattr(Handler, "do_GET", lambda handler: (on_arrival(), handler.respond(b"")))

    async def get():
        async with await request("GET", job.url) as response:
            return response.status

    async def get_all():
        return await asyncio.gather(*(get() for _ in range(count)))

    assert asyncio.run(get_all()) == [200] * count


def test_burst_of_calls_shares_a_few_connections(server, monkeypatch):
    monkeypatch.setattr("plural_external.http.TURN_SECONDS", 600)
    get_at_once(job := server(), 40, monkeypatch)
    assert len({seen.client for seen in job.seen}) <= 2


def test_slow_calls_hold_up_no_others(server, monkeypatch):
    get_at_once(server(), 5, monkeypatch, on_arrival=threading.Barrier(5, timeout=60).wait)


def test_action_that_gets_no_reply_is_resent_under_the_same_key(server):
    job = server("drop", 502, "cut")
    episode = episode_of(job)
    assert episode.act("pay") == episode.act("pay") == "ok"
    *first, second = (seen.headers["Idempotency-Key"] for seen in job.seen)
    assert first == [first[0]] * 4
    assert second != first[0]


def test_resending_stops_with_a_clear_error_and_the_caller_may_try_again(server):
    episode = episode_of(server(*["drop"] * 4))
    with pytest.raises(JobUnreachableError, match="Can't reach the Job"):
        episode.finish("12")
    episode.finish("12")
    assert episode.done


def test_answer_that_is_refused_becomes_giving_up(server):
    job = server(413)
    with pytest.raises(EpisodeError, match="413"):
        episode_of(job).finish("12")
    assert [seen.path for seen in job.seen] == ["/finish", "/finish"]


def test_redirect_is_not_followed(server):
    job = server(307)
    with pytest.raises(EpisodeError, match="redirect is never followed"):
        episode_of(job).act("look")
    assert [seen.path for seen in job.seen] == ["/actions/look"]


def test_names_travel_percent_encoded(server):
    job = server()
    episode_of(job).act("a/b?c")
    episode_of(job).read("plans/50% é#1.pdf")
    paths = ["/actions/a%2Fb%3Fc", "/files/plans/50%25%20%C3%A9%231.pdf"]
    assert [seen.path for seen in job.seen] == paths


def test_download_that_is_cut_carries_on(server, tmp_path):
    saved = episode_of(server("cut", "cut")).download("task-resources/a.bin", tmp_path)
    assert saved == tmp_path / "a.bin"
    assert saved.read_bytes() == FILE


def test_failed_download_leaves_the_old_file_and_nothing_else(server, tmp_path):
    (tmp_path / "a.bin").write_text("old")
    with pytest.raises(JobUnreachableError):
        episode_of(server(*["cut"] * 50)).download("a.bin", tmp_path / "a.bin")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_private_ca_is_trusted_only_when_told(server, authority, monkeypatch):
    job = server(certificate=authority.issue_cert("127.0.0.1"))
    with pytest.raises(JobUnreachableError, match=r"isn't trusted.*PLURAL_CA_BUNDLE"):
        episode_of(job).act("look")
    assert Episode(start_message(job=job.url), ca_bundle=authority.file).act("look") == "ok"
    monkeypatch.setenv("PLURAL_CA_BUNDLE", str(authority.file))
    assert episode_of(job).act("look") == "ok"


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("x", "no PEM")])
def test_unusable_ca_bundle_is_named_at_once(tmp_path, content, cause):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    with pytest.raises(InputError, match=f"ca.pem: .*{cause}"):
        Episode(start_message(), ca_bundle=tmp_path / "ca.pem")


def test_certificate_in_the_start_is_the_only_one_trusted(server, authority, monkeypatch):
    monkeypatch.setenv("PLURAL_CA_BUNDLE", str(authority.file))
    named, other = (authority.issue_cert("127.0.0.1") for _ in range(2))
    pem = named.cert_chain_pems[0].bytes().decode()
    assert episode_of(server(certificate=named), certificate=pem).act("look") == "ok"
    impostor = server(certificate=other)
    with pytest.raises(JobUnreachableError, match="isn't trusted"):
        episode_of(impostor, certificate=pem).act("look")
    assert not impostor.seen


def test_https_proxy_carries_calls_without_netrc_passwords(
    server, authority, monkeypatch, tmp_path
):
    job = server(certificate=authority.issue_cert("job.test"))
    proxy = server(target=job.server_address)
    (tmp_path / "netrc").write_text("default login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//user:word@"))
    start = start_message(job="https://job.test")
    assert Episode(start, ca_bundle=authority.file).act("look") == "ok"
    assert proxy.seen[0].path == "job.test:443"
    assert proxy.seen[0].headers["Proxy-Authorization"] == "Basic dXNlcjp3b3Jk"
    assert job.seen[0].headers["Authorization"] == f"Bearer {start.token}"


def test_proxy_refusal_does_not_show_its_password(server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", server().url.replace("//", "//user:hunter2@"))
    with pytest.raises(JobUnreachableError, match="the proxy answered 407") as caught:
        Episode(start_message(job="https://job.test")).act("look")
    assert "hunter2" not in str(caught.value)


def test_loopback_and_no_proxy_hosts_skip_the_proxy(server, monkeypatch):
    job, proxy = server(), server()
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "localdomain,.inside.test")
    episode_of(job).act("look")
    Episode(start_message(job=f"http://job.inside.test:{job.server_port}")).act("look")
    assert (len(job.seen), len(proxy.seen)) == (2, 0)


FORKING = """
import os, sys
from plural.external import Episode
from plural.protocol import messages

start = messages.decode(sys.stdin.buffer.read())
Episode(start).act("before")
if os.fork() == 0:
    Episode(start).act("child")
    sys.exit()
assert os.wait()[1] == 0
Episode(start).act("after")
"""


def test_forked_worker_gets_its_own_connection_and_both_exit_quietly(server):
    job = server()
    done = subprocess.run(
        [sys.executable, "-c", FORKING],
        input=codec.encode(start_message(job=job.url)),
        env={**os.environ, "PYTHONWARNINGS": "ignore::DeprecationWarning"},
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    before, child, after = (seen.client for seen in job.seen)
    assert before == after != child


def test_a_ping_is_no_episode():
    with pytest.raises(InputError, match=r"episode\.start"):
        Episode(messages.Ping())


def test_tools_come_in_each_model_apis_shape():
    schema = {"type": "object", "properties": {"doors": {"type": "integer"}}}
    action = messages.ActionSpec(name="submit", description="Submit.", parameters=schema)
    episode = Episode(start_message(actions=[action]))
    named = {"name": "submit", "description": "Submit."}
    assert episode.tools() == [{"type": "function", "function": {**named, "parameters": schema}}]
    assert episode.tools("anthropic") == [{**named, "input_schema": schema}]
    flat = {"type": "function", **named, "parameters": schema, "strict": False}
    assert episode.tools("responses") == [flat]
    assert "the-token" not in repr(episode) + repr(episode.start)
