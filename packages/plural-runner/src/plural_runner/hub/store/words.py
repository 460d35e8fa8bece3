"""The index that finds traces by their words and tags.

Text is split into words here and not by the database, so that both find the same traces, and so
that no query syntax can reach either.
"""

import hashlib
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.dialects.postgresql import TSQUERY, TSVECTOR

# Together these keep a trace's words within PostgreSQL's 1 MB for one value.
MOST_WORDS = 5000
_WORD_CHARS = 40
_SEARCHED_CHARS = 500_000

# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,{_WORD_CHARS}}}|[{_UNSPACED}]")

_index = sa.table("trace_words", sa.column("rowid"), sa.column("words"))


def words_in(text: str) -> list[str]:
    # Most of a conversation repeats itself, and dropping repeats is quicker than matching them.
    distinct = " ".join(dict.fromkeys(text[:_SEARCHED_CHARS].casefold().split()))
    return list(itertools.islice(dict.fromkeys(_WORD.findall(distinct)), MOST_WORDS))


def label_words(labels: Iterable[str]) -> list[str]:
    """Make one word of each whole label, such as `region=eu`, so that it matches only itself."""
    return [hashlib.sha256(label.encode()).hexdigest()[:24] for label in labels]


def write(connection: Connection, words: Mapping[int, Iterable[str]]) -> None:
    forget(connection, words)
    text: Any = sa.bindparam("text", type_=sa.Text)
    stored = text if connection.dialect.name == "sqlite" else sa.cast(text, TSVECTOR)
    rows = [{"trace": trace, "text": " ".join(each)} for trace, each in words.items()]
    connection.execute(_index.insert().values(rowid=sa.bindparam("trace"), words=stored), rows)


def forget(connection: Connection, traces: Collection[int]) -> None:
    connection.execute(_index.delete().where(_index.c.rowid.in_(list(traces))))


def having(
    connection: Connection, query: Any, trace: sa.Column[int], words: list[str]
) -> tuple[Any, sa.ColumnElement[int]]:
    """Narrow *query* to the traces that have all *words*. Also return the id to order them by."""
    if connection.dialect.name == "sqlite":
        found = sa.literal_column("trace_words").op("MATCH")(" ".join(f'"{w}"' for w in words))
    else:
        found = _index.c.words.op("@@")(sa.cast(sa.literal(" & ".join(words)), TSQUERY))
    return query.join(_index, _index.c.rowid == trace).where(found), _index.c.rowid
