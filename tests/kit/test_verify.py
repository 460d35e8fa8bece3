import json
import os
import sqlite3
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from plural.external import SignatureError, verify_request
from plural.protocol import codec, messages, signing
from plural.protocol.errors import InputError
from plural_external.replay import HostStore
from tests.support.serving import KEY, signed, start_message

PING = codec.encode(messages.Ping())


@pytest.fixture(autouse=True)
def key(private_environment, monkeypatch):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", KEY)


def test_signed_start_is_returned_as_a_message():
    start = start_message("Count the doors.")
    body = codec.encode(start)
    assert verify_request(body, signed(body)) == start


def test_request_signed_by_the_standardwebhooks_library_passes():
    now = datetime.now(UTC)
    headers = {
        "Webhook-Id": "msg_1",
        "Webhook-Timestamp": str(int(now.timestamp())),
        "Webhook-Signature": Webhook(KEY).sign("msg_1", now, PING.decode()),
    }
    assert verify_request(PING, headers).type == "ping"


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (dict, "isn't signed"),
        (lambda: signed(PING, signing.new_key()), "doesn't match"),
        (lambda: signed(b"another body"), "doesn't match"),
        (lambda: signed(PING, age=301), "clocks"),
    ],
)
def test_request_that_a_job_did_not_just_sign_is_refused(headers, cause):
    with pytest.raises(SignatureError, match=cause):
        verify_request(PING, headers())


def test_any_of_several_keys_will_do(monkeypatch):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", f"{signing.new_key()} {KEY}\n")
    assert verify_request(PING, signed(PING)).type == "ping"


def test_replayed_request_is_refused_despite_a_valid_signature():
    headers = signed(PING)
    verify_request(PING, headers)
    with pytest.raises(SignatureError, match="received before"):
        verify_request(PING, headers)


def test_forged_request_cannot_use_up_the_id_of_a_real_one():
    headers = signed(PING)
    with pytest.raises(SignatureError):
        verify_request(PING, {**headers, "webhook-signature": "v1,AAAA"})
    assert verify_request(PING, headers).type == "ping"


WORKER = """
import json, os, sys
from plural.external import SignatureError, verify_request

body, requests = json.load(sys.stdin)

def take(headers):
    try:
        verify_request(body.encode(), headers)
    except SignatureError:
        return
    os.write(1, headers["webhook-id"].encode() + b"\\n")

take(requests[0])  # The store is open when the server forks its workers.
is_parent = all(os.fork() for _ in range(3))
for headers in requests:
    take(headers)
for _ in range(3 * is_parent):
    assert os.wait()[1] == 0
"""


def test_each_request_passes_once_among_forked_workers_and_never_after_a_restart():
    requests = [signed(PING) for _ in range(300)]

    def accepted():
        given = json.dumps([PING.decode(), requests])
        command = [sys.executable, "-c", WORKER]
        return subprocess.check_output(command, input=given, text=True).split()

    assert sorted(accepted()) == sorted(headers["webhook-id"] for headers in requests)
    assert accepted() == []


def test_a_shared_store_replaces_the_hosts_own():
    class Shared(dict):
        def claim(self, message_id, until):
            return message_id not in self and bool(self.setdefault(message_id, until))

    store, headers = Shared(), signed(PING)
    verify_request(PING, headers, replay_store=store)
    with pytest.raises(SignatureError):
        verify_request(PING, headers, replay_store=store)
    assert store == {headers["webhook-id"]: int(headers["webhook-timestamp"]) + 300}
    assert not os.path.lexists(os.environ["XDG_STATE_HOME"])


def test_only_expired_ids_are_forgotten(tmp_path):
    before = HostStore(tmp_path)
    before.claim("old", int(time.time()) - 100)
    before.claim("young", int(time.time()) + 300)
    assert not HostStore(tmp_path).claim("young", 0)
    kept = sqlite3.connect(tmp_path / "seen-v1.sqlite").execute("SELECT id FROM seen")
    assert kept.fetchall() == [("young",)]


def test_nothing_passes_when_ids_cannot_be_remembered(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="Set XDG_STATE_HOME to a writable folder"):
        verify_request(PING, signed(PING))


@pytest.mark.parametrize(
    ("value", "cause"),
    [("", "isn't set"), (f'"{KEY}"', "without quotes")],
    ids=["missing", "quoted"],
)
def test_missing_or_mistyped_key_is_named_but_never_shown(monkeypatch, value, cause):
    monkeypatch.setenv("PLURAL_SIGNING_KEY", value)
    with pytest.raises(InputError, match=f"PLURAL_SIGNING_KEY .*{cause}") as caught:
        verify_request(PING, signed(PING))
    assert KEY not in str(caught.value)


def test_parsed_body_is_refused_with_the_reason():
    with pytest.raises(TypeError, match="raw bytes"):
        verify_request(json.loads(PING), signed(PING))
