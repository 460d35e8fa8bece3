"""Production traces. An id is unique only within its Agent, so no vendor can touch another's."""

import zlib
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from attrs import asdict, fields_dict, frozen
from sqlalchemy import Connection

from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.hub import words
from plural_runner.hub.database import insert, upsert
from plural_runner.hub.incoming import FINAL, Brief, Incoming
from plural_runner.hub.refusals import not_found
from plural_runner.hub.store import word_index
from plural_runner.hub.store.tables import trace_documents, traces

STATUSES = ("in_progress", "completed", "failed")

_BRIEFS = sa.select(*(traces.c[name] for name in fields_dict(Brief)))
_MOST_SEARCH_WORDS = 20


@frozen(kw_only=True)
class Selection:
    project: str
    agent: str | None = None
    status: str | None = None
    version: str | None = None
    search: str = ""
    # Each is NAME or NAME=VALUE.
    tags: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        exact = {name: getattr(self, name) for name in ("project", "agent", "status", "version")}
        found = [traces.c[name] == value for name, value in exact.items() if value]
        if self.since is not None:
            found.append(traces.c.started_at >= self.since)
        if self.until is not None:
            found.append(traces.c.started_at < self.until)
        return found


def write(connection: Connection, project: str, batch: Iterable[Incoming]) -> None:
    """Keep each trace's latest write. The database decides, so writes may race in any order."""
    latest: dict[tuple[str, str], Incoming] = {}
    for each in batch:
        name = (each.brief.agent, each.brief.trace_id)
        if name not in latest or _replaces(each.sequence, latest[name].sequence):
            latest[name] = each
    if not latest:
        return
    # In one order, so that two batches can't each wait for a row of the other.
    rows = [
        {"project": project, "sequence": latest[name].sequence, **asdict(latest[name].brief)}
        for name in sorted(latest)
    ]
    statement = insert(connection, traces)
    statement = statement.on_conflict_do_update(
        index_elements=["project", "trace_id", "agent"],
        set_={name: statement.excluded[name] for name in rows[0]},
        where=_replaces(statement.excluded.sequence, traces.c.sequence),
    ).returning(traces.c.id, traces.c.agent, traces.c.trace_id)
    written = {
        row.id: latest[row.agent, row.trace_id] for row in connection.execute(statement, rows)
    }
    if written:
        documents = [{"trace": row, "deflated": each.deflated} for row, each in written.items()]
        upsert(connection, trace_documents, documents)
        word_index.write(connection, {row: written[row].words for row in sorted(written)})


def _replaces(new: Any, held: Any) -> Any:
    """Takes numbers or columns. Writes that don't count themselves replace in order of arrival."""
    return (held != FINAL) & (new >= held)


def listed(
    connection: Connection, selection: Selection, *, limit: int, after: str = ""
) -> tuple[list[Brief], str | None]:
    """Return the last to arrive first, and the *after* that continues the list."""
    query, order = _narrowed(connection, _BRIEFS, selection)
    if after:
        # It names a trace and not a row, whose number would tell a vendor how busy rivals are.
        agent, _, trace_id = after.partition(":")
        last = Selection(project=selection.project, agent=agent).conditions()
        row = connection.scalar(sa.select(traces.c.id).where(*last, traces.c.trace_id == trace_id))
        query = query.where(order < (row if row and selection.agent in (None, agent) else 0))
    rows = connection.execute(query.order_by(order.desc()).limit(limit + 1))
    briefs = [Brief(**row._mapping) for row in rows]
    if len(briefs) <= limit:
        return briefs, None
    return briefs[:limit], f"{briefs[limit - 1].agent}:{briefs[limit - 1].trace_id}"


def find(connection: Connection, selection: Selection, reference: str) -> tuple[Brief, bytes]:
    """Take an id or the unique start of one. Return the trace in brief, and its JSON."""
    query = _BRIEFS.add_columns(traces.c.id).where(*selection.conditions()).limit(2)
    start = sa.func.substr(traces.c.trace_id, 1, len(reference))
    rows = (
        connection.execute(query.where(traces.c.trace_id == reference)).all()
        or connection.execute(query.where(start == reference)).all()
    )
    if len(rows) > 1:
        raise InputError(
            f'"{one_line(reference)}" matches several traces. Give more of the id, or its Agent.'
        )
    for row in rows:
        fields = dict(row._mapping)
        held = trace_documents.c.trace == fields.pop("id")
        if deflated := connection.scalar(sa.select(trace_documents.c.deflated).where(held)):
            return Brief(**fields), zlib.decompress(deflated)
    raise not_found(f'There is no trace "{one_line(reference)}". List them: plural trace list')


def count(connection: Connection, selection: Selection) -> int:
    query, _ = _narrowed(connection, sa.select(sa.func.count()).select_from(traces), selection)
    return int(connection.scalar(query))


def agent_names(connection: Connection, project: str) -> list[str]:
    """Step through the index from each name to the next, where DISTINCT would read all of it."""
    first = sa.select(sa.func.min(traces.c.agent).label("name")).where(traces.c.project == project)
    names = first.cte(recursive=True)
    following = first.where(traces.c.agent > names.c.name).correlate(names).scalar_subquery()
    names = names.union_all(sa.select(following).where(names.c.name.is_not(None)))
    return sorted(filter(None, connection.scalars(sa.select(names))))


def counts_by_agent(connection: Connection, project: str) -> dict[str, int]:
    query = sa.select(traces.c.agent, sa.func.count()).where(traces.c.project == project)
    return dict(connection.execute(query.group_by(traces.c.agent)).all())


def prune(connection: Connection, selection: Selection, *, limit: int) -> int:
    query, _ = _narrowed(connection, sa.select(traces.c.id), selection)
    doomed = connection.scalars(query.limit(limit)).all()
    gone = connection.execute(traces.delete().where(traces.c.id.in_(doomed))).rowcount
    word_index.forget(connection, doomed)
    return gone


def _narrowed(
    connection: Connection, query: Any, selection: Selection
) -> tuple[Any, sa.ColumnElement[int]]:
    query = query.where(*selection.conditions())
    wanted = words.words_in(selection.search)
    if selection.search and not wanted:
        query = query.where(sa.false())
    if len(wanted) + len(selection.tags) > _MOST_SEARCH_WORDS:
        raise InputError(f"Search for up to {_MOST_SEARCH_WORDS} words and tags at a time.")
    if not (wanted or selection.tags or selection.version):
        return query, traces.c.id
    # The index narrows by these too, which spares looking at every trace with a common word.
    fields = {"agent": selection.agent, "status": selection.status, "version": selection.version}
    wanted += words.labels(selection.tags, **fields)
    return word_index.having(connection, query, traces.c.id, wanted)
