"""The index of each trace's words: FTS5 on SQLite, and a tsvector on PostgreSQL."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.dialects.postgresql import TSQUERY, TSVECTOR

from plural_runner.hub.database import tune

_WORK_MEMORY = "32MB"
_index = sa.table("trace_words", sa.column("rowid"), sa.column("words"))


def write(connection: Connection, words: Mapping[int, str]) -> None:
    forget(connection, words)
    # New words wait in a list, which every search reads, until a write merges it into the index.
    # By default that is every 400 traces or so, and each merge rewrites most of the index.
    tune(connection, gin_pending_list_limit="16MB", work_mem=_WORK_MEMORY)
    text: Any = sa.bindparam("text", type_=sa.Text)
    stored = text if connection.dialect.name == "sqlite" else sa.cast(text, TSVECTOR)
    rows = [{"trace": trace, "text": each} for trace, each in words.items()]
    connection.execute(_index.insert().values(rowid=sa.bindparam("trace"), words=stored), rows)


def forget(connection: Connection, traces: Collection[int]) -> None:
    connection.execute(_index.delete().where(_index.c.rowid.in_(list(traces))))


def having(
    connection: Connection, query: Any, trace: sa.Column[int], words: list[str]
) -> tuple[Any, sa.ColumnElement[int]]:
    """Narrow *query* to the traces that have all *words*. Also return the id to order them by."""
    if connection.dialect.name == "sqlite":
        found = sa.literal_column("trace_words").op("MATCH")(" ".join(f'"{w}"' for w in words))
        return query.join(_index, _index.c.rowid == trace).where(found), _index.c.rowid
    # Left to itself, PostgreSQL reads every trace's words in order, hoping for an early match, or
    # joins every match before it takes a page of them.
    tune(connection, enable_seqscan="off", enable_hashjoin="off", work_mem=_WORK_MEMORY)
    found = _index.c.words.op("@@")(sa.cast(sa.literal(" & ".join(words)), TSQUERY))
    matches = sa.select(_index.c.rowid).where(found).cte().prefix_with("MATERIALIZED")
    # Sorted before the join, which can then stop at the end of a page.
    newest = sa.select(matches).order_by(matches.c.rowid.desc()).subquery()
    return query.join(newest, newest.c.rowid == trace), newest.c.rowid
