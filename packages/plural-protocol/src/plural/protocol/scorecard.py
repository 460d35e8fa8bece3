"""One Agent's results, signed with the Ed25519 key of the team that ran the Job.

Checks run in order: size, JSON with no repeated field, format, no unknown field, key, signature.
So all that a reader can see in a file that passes is something that the team signed.

The signature covers the values and not their layout, so a file survives being saved again.
"""

import base64
import contextlib
import json
from typing import Any

from attrs import asdict, frozen
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from plural.protocol import codec
from plural.protocol.errors import InputError, PluralError
from plural.protocol.text import one_line

FORMAT = 1
MOST_BYTES = 8 * 1024 * 1024
KEY_VARIABLE = "PLURAL_SCORECARD_KEY"
PRIVATE_PREFIX, PUBLIC_PREFIX = "plural_sk_", "plural_pk_"
# Keeps the signature from meaning anything in another protocol or format.
_PURPOSE = b"plural-scorecard-v1\n"


class NotGenuineError(PluralError):
    """The scorecard was changed, or signed with another key."""


@frozen(kw_only=True)
class Agent:
    name: str
    model: str
    version: str
    revision: str
    external: bool


@frozen(kw_only=True)
class Benchmark:
    name: str
    hash: str
    tasks: int


@frozen(kw_only=True)
class Results:
    """
    Attributes:
        share_run: Of the Benchmark's Tasks, the share that the Job took on.
        coverage: Of the Trials for those, the share with a score. The rest count as 0.
        interval: 95%, around `mean_floor`.
    """

    tasks: int
    attempts: int
    share_run: float
    coverage: float
    mean_floor: float
    interval: tuple[float, float]
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]
    median_seconds: float | None
    self_reported_cost_usd_per_trial: float | None


@frozen(kw_only=True)
class Scorecard:
    issued_at: str
    job_id: str
    ran_at: str
    rescored_from: str | None
    agent: Agent
    benchmark: Benchmark
    results: Results


@frozen(kw_only=True)
class _Signed:
    format: int
    scorecard: Scorecard
    public_key: str
    signature: str


def new_key() -> str:
    return PRIVATE_PREFIX + Ed25519PrivateKey.generate().private_bytes_raw().hex()


def public_key(private: str) -> str:
    return PUBLIC_PREFIX + _private(private).public_key().public_bytes_raw().hex()


def sign(scorecard: Scorecard, private: str) -> bytes:
    """Return the file."""
    # Read back as `verify` will, which makes a 1 in a field of fractions 1.0.
    scorecard = codec.structure(codec.unstructure(scorecard), Scorecard)
    signed = _Signed(
        format=FORMAT,
        scorecard=scorecard,
        public_key=public_key(private),
        signature=base64.b64encode(_private(private).sign(_message(scorecard))).decode(),
    )
    return json.dumps(asdict(signed), indent=2).encode() + b"\n"


def verify(data: bytes, public: str, *, place: str = "The scorecard") -> Scorecard:
    """Return what the holder of the key *public* signed. The key inside the file is never trusted.

    Raises:
        InputError: *data* is no scorecard, or *public* no key.
        NotGenuineError: That key didn't sign this.
    """
    key = _public(public)
    signed = _read(data, place)
    if signed.public_key != PUBLIC_PREFIX + key.public_bytes_raw().hex():
        raise NotGenuineError(
            f"{place} wasn't signed with this key. Ask the team that ran the Job for its key."
        )
    try:
        key.verify(base64.b64decode(signed.signature, validate=True), _message(signed.scorecard))
    except (InvalidSignature, ValueError):
        raise NotGenuineError(f"{place} was changed after it was signed. Don't trust it.") from None
    return signed.scorecard


def _message(scorecard: Scorecard) -> bytes:
    return _PURPOSE + json.dumps(asdict(scorecard), sort_keys=True, separators=(",", ":")).encode()


def _read(data: bytes, place: str) -> _Signed:
    if len(data) > MOST_BYTES:
        raise InputError(f"{place} is over {MOST_BYTES:,} bytes, so it is no scorecard.")
    try:
        fields = json.loads(data, object_pairs_hook=_each_once)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} isn't valid JSON ({error}). Ask for the original.") from None
    stored = fields.get("format") if isinstance(fields, dict) else None
    if not isinstance(stored, int) or stored < 1:
        raise InputError(f"{place} isn't a scorecard. Make one with: plural job scorecard")
    if stored > FORMAT:
        raise InputError(
            f"{place} is a scorecard of format {stored}, and this Plural reads up to format "
            f"{FORMAT}. Upgrade Plural to open it."
        )
    try:
        return codec.structure(fields, _Signed)
    except InputError as error:
        raise NotGenuineError(f"{place} isn't as Plural wrote it: {error}") from None


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A person would read the first of two values, and the signature cover the last."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f'"{one_line(name, 60)}" appears twice')
        fields[name] = value
    return fields


def _private(text: str) -> Ed25519PrivateKey:
    if raw := _raw(text, PRIVATE_PREFIX):
        return Ed25519PrivateKey.from_private_bytes(raw)
    raise InputError(
        f"{KEY_VARIABLE} isn't a private key, which is {PRIVATE_PREFIX} and 64 hex digits. "
        "Set it to what this prints where the key was made: plural scorecard key --private"
    )


def _public(text: str) -> Ed25519PublicKey:
    if raw := _raw(text, PUBLIC_PREFIX):
        return Ed25519PublicKey.from_public_bytes(raw)
    found = (
        "a private key, which must stay secret"
        if PRIVATE_PREFIX in text
        else "neither a public key nor a file that holds one"
    )
    raise InputError(
        f"That is {found}. A public key is {PUBLIC_PREFIX} and 64 hex digits; the team that ran "
        "the Job prints it with: plural scorecard key"
    )


def _raw(text: str, prefix: str) -> bytes | None:
    before, _, digits = text.strip().partition(prefix)
    with contextlib.suppress(ValueError):
        if not before and len(raw := bytes.fromhex(digits)) == 32:
            return raw
    return None
