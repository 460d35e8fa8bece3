"""The commands around a run: secrets, Agents, plans, and what they say to bad input."""

import json
import os
import pty
import stat
import subprocess

import pytest

from plural import InputError, Job
from plural_runner.project.secrets import Secrets, key_file
from tests.support.apps import question
from tests.support.processes import PLURAL, free_port, plural, write_files
from tests.support.scripted import (
    KEY,
    SECRET,
    ScriptedService,
    agent_at,
    answering,
    on_a_thread,
    write_agent,
)

TASKS = """
from plural import Task
task = Task(name="sum", instructions="6*7", expected=42, verifiers=["number"])
"""
RUN = ("run", "--task", "sum", "--agent", "vendor")


def at_a_terminal(*arguments, typed_at_prompt=None):
    """Return all that the command shows on a real terminal."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "CI": "", "TERM": "xterm"}
    process = subprocess.Popen(
        [PLURAL, *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment,
        start_new_session=True,
    )
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
            if typed_at_prompt and shown.rstrip().endswith(b":"):
                os.write(ours, typed_at_prompt.encode() + b"\n")
                typed_at_prompt = None
    except OSError:
        os.close(ours)
    assert process.wait() == 0
    return shown.decode()


def test_a_secret_is_typed_unseen_and_kept_encrypted_with_its_key_elsewhere(project):
    assert KEY not in at_a_terminal("secret", "set", "A_SIGNING_KEY", typed_at_prompt=KEY)
    store = project / ".plural" / "secrets.json"
    assert KEY[6:] not in store.read_text() and not key_file().is_relative_to(project)
    assert {stat.S_IMODE(file.stat().st_mode) for file in (store, key_file())} == {0o600}
    assert Secrets(project).get("A_SIGNING_KEY") == KEY
    assert json.loads(plural("secret", "list", "--json").stdout) == ["A_SIGNING_KEY"]
    plural("secret", "remove", "A_SIGNING_KEY")
    assert Secrets(project).names() == []


def test_an_exported_secret_beats_a_stored_one_and_a_lost_key_says_what_to_do(project, monkeypatch):
    secrets = Secrets(project)
    secrets.set("TOKEN", "stored")
    monkeypatch.setenv("TOKEN", "exported")
    assert secrets.get("TOKEN") == "exported"
    monkeypatch.delenv("TOKEN")
    key_file().unlink()
    with pytest.raises(InputError, match="plural secret set TOKEN"):
        secrets.get("TOKEN")


@pytest.mark.parametrize("arguments", [[KEY], ["A_SIGNING_KEY", KEY], [f"A_SIGNING_KEY={KEY}"]])
def test_a_key_typed_as_an_argument_is_refused_and_not_repeated(arguments):
    assert KEY[6:] not in plural("secret", "set", *arguments, code=2).stderr


def test_agent_init_writes_the_documented_file_and_never_overwrites_it(project):
    plural("agent", "init", "takeoff", "--external", "https://agents.acme.dev/plural")
    assert (project / "agents/takeoff/agent.yaml").read_text().splitlines() == [
        "name: takeoff",
        "version: 0.1.0",
        "model: acme/takeoff",
        "external:",
        "  url: https://agents.acme.dev/plural",
        "  signing_key: TAKEOFF_SIGNING_KEY",
        "  version: 0.1.0",
    ]
    assert "External" in plural("agent", "list").stdout
    again = plural("agent", "init", "takeoff", "--external", "https://b.example", code=2)
    assert "exists already" in again.stderr
    assert "https" in plural("agent", "init", "b", "--external", "http://b.example", code=2).stderr
    plural("agent", "init", "../b", "--external", "https://b.example", code=2)


def test_a_dry_run_sends_and_writes_nothing_and_a_run_shows_progress_to_suit(project):
    write_files(project, {"tasks.py": TASKS})
    with on_a_thread(ScriptedService(answering("42"))) as service:
        write_agent(project, service.url)
        assert "would run 3 Trials" in plural(*RUN, "--dry-run", "--attempts", 3).stdout
        assert service.requests == [] and not (project / ".plural").exists()
        piped, live = plural(*RUN), at_a_terminal(*RUN)
    assert "1 of 1 Trial ended" in piped.stderr and "\x1b" not in piped.stdout + piped.stderr
    assert "External" in piped.stdout and "1.000" in piped.stdout
    assert "━" in live and "1.000" in live


def test_a_run_exits_with_3_when_a_trial_has_no_score_and_2_for_bad_input(project):
    write_files(project, {"tasks.py": TASKS})
    write_agent(project, f"http://127.0.0.1:{free_port()}/")
    unreached = plural(*RUN, "--retries", 0, code=3)
    assert unreached.stderr.count("nothing listens there") == 1
    assert "plural job resume 2" in unreached.stdout
    assert "vendor 0.000 (0.0% scored)" in plural("job", "list").stdout
    assert f"plural secret set {SECRET}" in plural(*RUN, env={SECRET: ""}, code=2).stderr
    assert 'Did you mean "sum"?' in plural("run", "--task=sun", "--agent=vendor", code=2).stderr
    assert 'Did you mean "vendor"?' in plural("run", "--task=sum", "--agent=vender", code=2).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"listen": "0.0.0.0:8443", "public_url": "https://a.example"}, "without TLS"),
        ({"listen": "0.0.0.0:8443", "tls_self_signed": True}, "--public-url"),
        ({"listen": "8443"}, "HOST:PORT"),
        ({"public_url": "http://a.example"}, "https"),
        ({"tls_cert": "project.yaml"}, "go together"),
        ({"tls_cert": "project.yaml", "tls_key": "project.yaml"}, "PEM"),
    ],
)
def test_an_unsafe_or_unusable_address_is_refused_before_anything_is_recorded(
    project, options, cause
):
    with pytest.raises(InputError, match=cause):
        Job(question(), agents=[agent_at(f"http://127.0.0.1:{free_port()}/")], **options).run()
    assert list(project.glob(".plural/jobs/*")) == []


async def test_run_works_where_an_event_loop_is_already_running():
    with on_a_thread(ScriptedService(answering("42"))) as service:
        assert Job(question(), agents=[service.agent()]).run().aggregates[0].mean_score == 1
