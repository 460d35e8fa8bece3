import base64
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from plural.protocol import codec, scorecard
from plural.protocol.errors import InputError
from plural.protocol.scorecard import NotGenuineError, verify

FIELDS = {
    "issued_at": "2027-01-02T00:00:00.000Z",
    "job_id": "j",
    "ran_at": "2027-01-01T00:00:00.000Z",
    "rescored_from": None,
    "agent": {"name": "acme", "model": "mü", "version": "1", "revision": "r", "external": True},
    "benchmark": {"name": "doors", "hash": "h", "tasks": 9},
    "results": {
        "tasks": 9,
        "attempts": 1,
        "share_run": 1,
        "coverage": 1,
        "mean_floor": 0.25,
        "interval": [1e-07, 0.6],
        "pass_at_k": {"1": 0.25},
        "pass_hat_k": {"1": 0.25},
        "median_seconds": 2,
        "self_reported_cost_usd_per_trial": None,
    },
}
CARD = codec.structure(FIELDS, scorecard.Scorecard)
PRIVATE = scorecard.PRIVATE_PREFIX + bytes(range(32)).hex()
PUBLIC = scorecard.public_key(PRIVATE)
SIGNED = scorecard.sign(CARD, PRIVATE)


def places(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield from places(part) if isinstance(part, dict | list) else [(value, key)]


def test_the_signature_can_be_checked_as_the_manual_describes():
    file = json.loads(SIGNED)
    body = json.dumps(file["scorecard"], sort_keys=True, separators=(",", ":"))
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(PUBLIC.removeprefix("plural_pk_")))
    key.verify(base64.b64decode(file["signature"]), b"plural-scorecard-v1\n" + body.encode())
    assert verify(SIGNED, PUBLIC) == CARD


def test_changing_any_value_is_noticed():
    file = json.loads(SIGNED)
    for holder, key in list(places(file["scorecard"])):
        before = holder[key]
        holder[key] = before + "x" if isinstance(before, str) else (before or 0) + 1
        with pytest.raises(NotGenuineError):
            verify(json.dumps(file).encode(), PUBLIC)
        holder[key] = before


def test_a_scorecard_signed_again_with_another_key_is_refused():
    theirs = json.loads(scorecard.sign(CARD, scorecard.new_key()))
    for file in (theirs, {**theirs, "public_key": PUBLIC}):
        with pytest.raises(NotGenuineError):
            verify(json.dumps(file).encode(), PUBLIC)


@pytest.mark.parametrize("before", [b'"format"', b'"mean_floor"'])
@pytest.mark.parametrize("claim", [b'"rank": 1, ', b'"mean_floor": 0.99, '])
def test_a_claim_added_beside_the_signed_ones_is_refused(before, claim):
    with pytest.raises((NotGenuineError, InputError), match=r"isn't a known field|appears twice"):
        verify(SIGNED.replace(before, claim + before), PUBLIC)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_scorecard_survives_being_saved_again(encoding):
    text = json.dumps(json.loads(SIGNED), sort_keys=True, ensure_ascii=False, indent="\t")
    saved = text.replace("1.0,", "1,").replace("\n", "\r\n").encode(encoding)
    assert verify(saved, f" {PUBLIC}\r\n") == CARD


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SIGNED[:90], "isn't valid JSON"),
        (b"[" * 100_000, "isn't valid JSON"),
        (b"[]", "isn't a scorecard"),
        (b'{"format": 2}', "Upgrade Plural"),
        (b" " * (scorecard.MOST_BYTES + 1), "is over"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_scorecard_gets_a_reason(data, cause):
    with pytest.raises(InputError, match=cause):
        verify(data, PUBLIC)


def test_a_private_key_given_by_mistake_is_not_repeated():
    with pytest.raises(InputError, match="must stay secret") as refused:
        verify(SIGNED, PRIVATE)
    assert PRIVATE[10:30] not in str(refused.value)
