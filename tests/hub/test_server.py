"""The hub as a process, and its database over time."""

import contextlib
import gzip
import http.client
import itertools
import json
import multiprocessing
import os
import signal
import socket
import ssl
import stat
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa
import trustme
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from plural.protocol.errors import InputError
from plural_runner.hub import intake
from plural_runner.hub.database import FILE_NAME, FORMAT, Database, default_folder
from plural_runner.hub.settings import Settings
from plural_runner.hub.store import tables
from tests.support.hub_data import MadeUpJob, production_trace
from tests.support.hubs import (
    RunningHub,
    Visitor,
    children,
    hub_on_a_thread,
    hub_process,
    invoke,
    request,
)
from tests.support.processes import PLURAL, free_port, wait_until

FIXTURES = Path(__file__).with_name("fixtures")


def is_gone(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    return True


def test_a_hub_killed_during_writes_loses_no_acknowledged_trace(place):
    acknowledged, numbers = [], itertools.count()

    def write_until_cut_off(size):
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                ids = [f"t{next(numbers)}" for _ in range(3)]
                assert (
                    hub.write(*(production_trace(n, n, "x" * size) for n in ids))["accepted"] == 3
                )
                acknowledged.extend((each, size) for each in ids)

    with (
        contextlib.closing(Database.open(**place)) as database,
        hub_process(*place.flags) as process,
    ):
        hub = RunningHub(process.url, database)
        database.close()
        with ThreadPoolExecutor() as threads:
            writing = threads.map(write_until_cut_off, [1, 1, intake.LARGE_BYTES])
            try:
                wait_until(
                    lambda: len(acknowledged) > 60 and max(s for _, s in acknowledged[:]) > 1
                )
                workers = children(process)
            finally:
                process.kill()
            list(writing)
    assert workers
    wait_until(lambda: all(map(is_gone, workers)))
    with hub_on_a_thread(**place) as hub, hub.database.reading() as connection:
        kept = set(
            connection.scalars(sa.select(tables.traces.c.trace_id).join(tables.trace_documents))
        )
        assert kept >= {each for each, _ in acknowledged}
        assert hub.trace_ids(f"q={acknowledged[-1][0]}") == [acknowledged[-1][0]]


def test_a_worker_that_dies_costs_one_retry(hub):
    large = {"traces": [production_trace("t1", "x" * intake.LARGE_BYTES)]}
    before = set(multiprocessing.active_children())
    assert hub.api("POST", "/api/v1/traces", large).status == 200
    for worker in set(multiprocessing.active_children()) - before:
        worker.kill()
    assert [hub.api("POST", "/api/v1/traces", large).status for _ in "12"] == [503, 200]


def test_keys_work_on_the_default_folder_of_a_running_hub_which_stops_cleanly():
    with hub_process() as process:
        made = json.loads(invoke("hub", "key", "create", "--role", "owner", "--json").stdout)
        headers = {"Authorization": f"Bearer {made['key']}"}
        assert request(f"{process.url}/api/v1/key", headers=headers).json["role"] == "owner"
        stored = b"".join(file.read_bytes() for file in default_folder().iterdir())
        assert made["id"].encode() in stored
        assert made["key"][-40:].encode() not in stored
        assert {stat.S_IMODE(file.stat().st_mode) for file in default_folder().iterdir()} == {0o600}

        # A request that is under way when the signal comes is still answered.
        body = json.dumps({"traces": [production_trace()]}).encode()
        with socket.create_connection(("127.0.0.1", int(process.url.rpartition(":")[2]))) as line:
            head = f"POST /api/v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            more = f"Expect: 100-continue\r\nAuthorization: {headers['Authorization']}"
            line.sendall(f"{head}\r\n{more}\r\n\r\n".encode())
            assert b" 100 " in line.recv(1000)
            process.send_signal(signal.SIGTERM)
            line.sendall(body)
            assert b'"accepted":1' in line.makefile("rb").read()
        assert process.wait() == 0
        assert "Traceback" not in process.stderr.read()


def test_keys_are_listed_without_their_secret_and_can_be_revoked(hub, place):
    def key(*arguments, **options):
        return invoke("hub", "key", *arguments, *place.flags, **options)

    assert "--agent NAME" in key("create", "--role", "agent", fails=True)
    assert "doesn't limit" in key("create", "--role", "viewer", "--agent", "bot", fails=True)
    made = key("create", "--role", "agent", "--agent", "bot", "--project", "second")
    secret = made.stdout.strip()
    assert "new project second" in made.stderr
    assert hub.api("GET", "/api/v1/key", key=secret).json["project"] == "second"
    assert secret[-40:] not in key("list").stdout + key("list", "--json").stdout
    key_id = json.loads(key("list", "--json").stdout)[-1]["id"]
    assert f'Did you mean "{key_id}"' in key("revoke", key_id[:-1], fails=True)
    key("revoke", key_id)
    assert hub.api("GET", "/api/v1/key", key=secret).status == 401


def test_beyond_loopback_the_hub_needs_tls_or_a_proxy():
    with pytest.raises(InputError, match="--behind-proxy"):
        Settings(listen="0.0.0.0:7587")
    assert Settings(listen="0.0.0.0:7587", behind_proxy=True).is_https


def test_the_hub_serves_tls_under_the_names_in_its_certificate(tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert("127.0.0.1", "hub.example.com")
    issued.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "hub.pem")
    authority.configure_trust(trust)
    with hub_process("--tls-cert", pem, "--tls-key", pem) as process:
        url = process.url.replace("http", "https") + "/sign-in"
        asked = urllib.request.Request(url, headers={"Host": "hub.example.com"})
        with urllib.request.urlopen(asked, context=trust) as reply:
            assert "Secure" in reply.headers["Set-Cookie"]


def test_view_shows_a_running_job_to_whoever_has_its_link(project):
    done, running = MadeUpJob(project, tasks=1).scoring([1]), MadeUpJob(project, tasks=2)
    MadeUpJob(project).folder.job_file.write_text('{"format": 99}')
    (scratch := project / "scratch").mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([PLURAL, "view"], env=os.environ | {"TMPDIR": scratch}, **pipes) as view:
        try:
            url, _, query = view.stdout.readline().strip().partition("/sign-in")
            visitor = Visitor(url)
            assert visitor.request("/jobs").status == 303
            assert visitor.request("/sign-in?key=guess").status == 401
            visitor.request(f"/sign-in{query}")
            wait_until(lambda: "Completed" in visitor.request(f"/jobs/{done.id}").text)
            with running.running():
                running.end(0, 1)
                wait_until(lambda: "Running vendor 1.0 ≥ 0.500 1 of 2" in visitor.read("/jobs"))
            wait_until(lambda: "Interrupted" in visitor.read("/jobs"))
            wait_until(lambda: "vendor 1.0 1.000 2 2" in visitor.read("/benchmarks"))
            running.folder.path.rename(project / "removed")
            wait_until(lambda: "vendor 1.0 1.000 1 1" in visitor.read("/benchmarks"))
            assert running.id not in visitor.read("/jobs")
        finally:
            view.send_signal(signal.SIGINT)
        assert "of format 99" in view.stderr.read()
    assert (view.returncode, list(scratch.iterdir())) == (0, [])


def test_replicas_start_together_and_share_everything(empty_place, project):
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        one, two = threads.map(lambda _: stack.enter_context(hub_process(*empty_place.flags)), "12")
        database = stack.enter_context(contextlib.closing(Database.open(**empty_place)))
        hubs = [RunningHub(each.url, database) for each in (one, two)]
        hubs[0].write(production_trace())
        hubs[1].record(job := MadeUpJob(project, tasks=1).scoring([1]))
        visitor = hubs[0].visitor()
        assert job.id in visitor.read("/jobs")
        visitor.url = two.url
        reply = visitor.request("/traces", headers={"Host": one.url.partition("//")[2]})
        assert "Where is order 42?" in reply.text


def test_statistics_that_a_crash_left_undone_are_made_at_the_next_start(hub, place, project):
    hub.record(job := MadeUpJob(project, tasks=2).scoring([1, 0]))
    with hub.database.writing() as connection:
        connection.execute(tables.jobs.update().values(summary=None, summarized=None))
    assert "Rank" not in hub.visitor().read(f"/jobs/{job.id}")
    with hub_process(*place.flags):
        [result] = wait_until(lambda: hub.api("GET", f"/api/v1/jobs/{job.id}").json["aggregates"])
    assert result["mean_score"] == 0.5


def test_the_migrations_build_the_tables_that_the_code_uses(empty_place):
    def ours(name, kind, _):
        return not (kind == "table" and name.startswith("trace_words"))

    with contextlib.closing(Database.open(**empty_place)) as database, database.reading() as held:
        context = MigrationContext.configure(held, opts={"include_name": ours})
        assert compare_metadata(context, tables.metadata) == []


def test_a_database_of_a_newer_format_is_refused_by_name(place):
    with contextlib.closing(Database.open(**place)) as database, database.writing() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0999'"))
    with pytest.raises(InputError, match=f"of format 999, .* up to format {int(FORMAT)}. Upgrade"):
        Database.open(**place)


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("*.db.gz")), ids=lambda file: file.name)
def test_a_stored_database_of_each_format_still_opens(stored, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress(stored.read_bytes()))
    with hub_on_a_thread(tmp_path) as hub:
        visitor = hub.visitor()
        [job] = hub.api("GET", "/api/v1/jobs").json["jobs"]
        assert "1 vendor External 1.0 · example/vendor 0.750" in visitor.read(
            f"/jobs/{job['job_id']}"
        )
        assert "It has shipped." in visitor.read(f"/trials/{job['job_id']}-1/trajectory")
        assert "task-1 0.5 0" in visitor.read("/benchmarks/quiz")
        assert "+0.250" in visitor.read("/compare?benchmark=quiz")
        assert "VENDOR_SIGNING_KEY" in visitor.read("/agents/vendor")
        assert hub.trace_ids("q=order&tag=region%3Deu") == ["t1"]


def test_a_database_that_cant_be_opened_is_explained_without_its_password(tmp_path):
    (tmp_path / FILE_NAME).write_text("Not a database. " * 100)
    with pytest.raises(InputError, match=r"hub\.db: file is not a database"):
        Database.open(tmp_path)
    for url in (
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/hub",
        "mysql://me:hunter2@db/hub",
    ):
        said = invoke("hub", "key", "list", "--database", url, fails=True)
        assert "--data" in said
        assert "hunter2" not in said


@pytest.mark.system
def test_health_fails_while_postgresql_is_away_and_recovers_by_itself(postgres):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    with hub_on_a_thread(url=url) as hub:
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        postgres.execute(
            f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname='{name}'"
        )
        assert request(hub.url + "/health").status == hub.api("GET", "/api/v1/traces").status == 503
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert request(hub.url + "/health").status == 200


def test_connection_that_its_client_has_closed_is_not_kept(tmp_path):
    with hub_process("--data", tmp_path) as process:
        files = Path(f"/proc/{process.pid}/fd")
        address = urlsplit(process.url).netloc
        for _ in range(300):
            with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                connection.request("GET", "/missing")
                assert connection.getresponse().read()
        wait_until(lambda: len(list(files.iterdir())) < 150)
