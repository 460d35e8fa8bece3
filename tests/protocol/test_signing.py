import base64
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from plural.protocol import signing
from plural.protocol.errors import InputError, SignatureError

KEY = bytes(range(32))
KEY_TEXT = "whsec_" + base64.b64encode(KEY).decode()
NOW = 1_800_000_000
BODY = b'{"type":"ping"}'


def test_the_documented_vectors_hold_here_and_in_the_reference_library():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    vectors = re.findall(r"\| `(msg_\d)` \| `(\d+)` \| `(.*)` \| `(v1,.*)` \|", page)
    assert len(vectors) == 3 and KEY_TEXT in page
    for message_id, timestamp, body, signature in vectors:
        ours = signing.sign(body.encode(), [KEY], now=int(timestamp), message_id=message_id)
        at = datetime.fromtimestamp(int(timestamp), UTC)
        assert (
            ours["webhook-signature"] == signature == Webhook(KEY_TEXT).sign(message_id, at, body)
        )


def test_we_verify_what_the_standardwebhooks_library_signs():
    now = datetime.now(UTC)
    headers = {
        "Webhook-Id": "msg_x",
        "Webhook-Timestamp": str(int(now.timestamp())),
        "Webhook-Signature": Webhook(KEY_TEXT).sign("msg_x", now, BODY.decode()),
    }
    assert signing.verify(BODY, headers, [KEY], now=time.time()).id == "msg_x"


def test_any_one_of_several_keys_or_signatures_is_enough():
    old, new = signing.parse_keys(f" {KEY_TEXT}\n{signing.new_key()} ", source="keys")
    assert signing.verify(BODY, signing.sign(BODY, [new], now=NOW), [old, new], now=NOW)
    assert signing.verify(BODY, signing.sign(BODY, [old, new], now=NOW), [new], now=NOW)
    with pytest.raises(SignatureError, match="same key"):
        signing.verify(BODY, signing.sign(BODY, [old], now=NOW), [new], now=NOW)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_request_is_good_for_five_minutes_either_way(direction):
    headers = signing.sign(BODY, [KEY], now=NOW)
    assert signing.verify(BODY, headers, [KEY], now=NOW + 300 * direction).expires_at == NOW + 300
    with pytest.raises(SignatureError, match="clocks"):
        signing.verify(BODY, headers, [KEY], now=NOW + 301 * direction)


def test_moving_bytes_between_the_id_and_the_body_is_refused():
    signature = signing.sign(b"%d.x" % NOW, [KEY], now=NOW, message_id="a")["webhook-signature"]
    moved = {
        "webhook-id": f"a.{NOW}",
        "webhook-timestamp": str(NOW),
        "webhook-signature": signature,
    }
    with pytest.raises(SignatureError, match="malformed"):
        signing.verify(b"x", moved, [KEY], now=NOW)


@pytest.mark.parametrize(
    "text",
    ["", "hunter2", KEY_TEXT[6:], "whsec_AAEC", f'"{KEY_TEXT}"', "whsec_" + "-_" * 22, "whsec_é"],
)
def test_a_malformed_key_is_refused_without_being_shown(text):
    with pytest.raises(InputError, match="MY_KEY isn't a signing key") as caught:
        signing.parse_keys(text, source="MY_KEY")
    assert not text or text not in str(caught.value)


@given(st.binary(max_size=200), st.data())
def test_any_change_to_a_signed_request_is_refused(body, data):
    request = {**signing.sign(body, [KEY], now=NOW, message_id="msg_1"), "body": body}
    part = data.draw(st.sampled_from(sorted(request)))
    original = request[part]
    start = data.draw(st.integers(0, len(original)))
    end = data.draw(st.integers(start, min(start + 2, len(original))))
    inserted = data.draw(st.binary(max_size=2) if part == "body" else st.text(max_size=2))
    request[part] = original[:start] + inserted + original[end:]
    # A list of signatures that still holds the right one is the format's own rotation.
    still_listed = part == "webhook-signature" and original in request[part].split(" ")
    assume(request[part] != original and not still_listed)
    with pytest.raises(SignatureError):
        signing.verify(request.pop("body"), request, [KEY], now=NOW)
