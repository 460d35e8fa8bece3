"""The registry: each Agent's revisions, as their vendors describe them."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from attrs import asdict, fields_dict
from sqlalchemy import Connection

from plural.protocol import identity
from plural.protocol.hub import Registered, Registration
from plural_runner.hub.database import insert
from plural_runner.hub.store.tables import revisions


def register(connection: Connection, project: str, name: str, given: Registration) -> Registered:
    """A new version or address adds a revision. Anything else changes that revision in place."""
    revision, now = identity.revision(given.url, given.version), time.time()
    changes = {**asdict(given), "registered_at": now}
    created_at = connection.scalar(
        insert(connection, revisions)
        .values(project=project, agent=name, revision=revision, created_at=now, **changes)
        .on_conflict_do_update(index_elements=list(revisions.primary_key), set_=changes)
        .returning(revisions.c.created_at)
    )
    return Registered(
        name=name, project=project, revision=revision, created=created_at == now, latest=given
    )


def history(connection: Connection, project: str, name: str | None = None) -> Sequence[Any]:
    """Return the revisions of one Agent or of all, the latest first."""
    columns = (column for column in revisions.c if name or column.name != "ca_bundle")
    query = sa.select(*columns).where(revisions.c.project == project)
    if name:
        query = query.where(revisions.c.agent == name)
    return connection.execute(query.order_by(revisions.c.registered_at.desc())).all()


def latest(connection: Connection, project: str, name: str) -> Registered | None:
    for row in history(connection, project, name):
        given = Registration(**{field: row._mapping[field] for field in fields_dict(Registration)})
        return Registered(name=name, project=project, revision=row.revision, latest=given)
    return None
