"""API keys, and the browser sessions that they open. Only a hash of either is stored.

Both are 256 random bits, so a plain hash is enough: there is nothing to guess.
"""

import hashlib
import secrets
import time
from typing import Literal

import sqlalchemy as sa
from attrs import asdict, fields_dict, frozen
from sqlalchemy import Connection

from plural.protocol import identity
from plural.protocol.errors import InputError
from plural.protocol.text import one_line, suggest
from plural_runner.hub.store.tables import keys, sessions

Role = Literal["owner", "viewer", "agent"]

PREFIX = "plural_"
DEFAULT_PROJECT = "default"
SESSION_SECONDS = 7 * 24 * 3600


@frozen(kw_only=True)
class Key:
    id: str
    project: str
    role: Role
    # The one Agent that an `agent` key speaks for.
    agent: str | None = None
    label: str | None = None
    created_at: float
    revoked_at: float | None = None


_KEYS = sa.select(*(keys.c[name] for name in fields_dict(Key)))
_LIVE = _KEYS.where(keys.c.revoked_at.is_(None))


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(
    connection: Connection,
    role: Role,
    *,
    project: str = DEFAULT_PROJECT,
    agent: str | None = None,
    label: str | None = None,
) -> tuple[Key, str]:
    """Return the key's record, and the key itself, which can't be had again."""
    if role == "agent" and agent is None:
        raise InputError("An agent key speaks for one Agent. Name it with --agent NAME.")
    if role != "agent" and agent is not None:
        raise InputError(f"--agent doesn't limit a key of role {role}. Use --role agent.")
    key = Key(
        id=secrets.token_hex(4),
        project=identity.check_name(project, "--project"),
        role=role,
        agent=None if agent is None else identity.check_name(agent, "--agent"),
        label=label and one_line(label),
        created_at=time.time(),
    )
    secret = f"{PREFIX}{key.id}_{new_secret()}"
    connection.execute(keys.insert(), {**asdict(key), "sha256": hashed(secret)})
    return key, secret


def find(connection: Connection, secret: str) -> Key | None:
    return _first(connection, _LIVE.where(keys.c.sha256 == hashed(secret)))


def listed(connection: Connection) -> list[Key]:
    rows = connection.execute(_KEYS.order_by(keys.c.project, keys.c.created_at))
    return [Key(**row._mapping) for row in rows]


def revoke(connection: Connection, reference: str) -> Key:
    """*reference* is a key's id, or the key itself, which errors never repeat."""
    key_id = reference.strip().removeprefix(PREFIX)[:9].removesuffix("_")
    known = {key.id: key for key in listed(connection)}
    if key_id not in known:
        raise InputError(f'No key has the id "{one_line(key_id)}". {suggest(key_id, known)}')
    live = keys.update().where(keys.c.id == key_id, keys.c.revoked_at.is_(None))
    connection.execute(live.values(revoked_at=time.time()))
    return known[key_id]


def open_session(connection: Connection, key: Key) -> str:
    now, secret = time.time(), new_secret()
    connection.execute(sessions.delete().where(sessions.c.expires_at < now))
    row = {"sha256": hashed(secret), "key_id": key.id, "expires_at": now + SESSION_SECONDS}
    connection.execute(sessions.insert(), row)
    return secret


def find_session(connection: Connection, secret: str) -> Key | None:
    """A session ends with the key that opened it."""
    is_open = (sessions.c.sha256 == hashed(secret)) & (sessions.c.expires_at > time.time())
    return _first(connection, _LIVE.join(sessions).where(is_open))


def close_session(connection: Connection, secret: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.sha256 == hashed(secret)))


def _first(connection: Connection, query: sa.Executable) -> Key | None:
    row = connection.execute(query).first()
    return Key(**row._mapping) if row else None
