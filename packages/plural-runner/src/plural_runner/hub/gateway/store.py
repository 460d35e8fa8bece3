"""Gateway keys and their calls. Budgets are kept here, so that they hold across replicas."""

import time
from collections.abc import Collection
from typing import Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from plural_runner.hub.database import upsert
from plural_runner.hub.gateway import budget
from plural_runner.hub.store.tables import RowId, metadata
from plural_runner.models.replies import Tokens
from plural_runner.results.records import GatewayUsage

# An open call that its replica hasn't vouched for in this long was lost with that replica.
LOST_SECONDS = 30
_KEPT_SECONDS = 24 * 3600

keys = sa.Table(
    "gateway_keys",
    metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("granted_at", sa.Double, nullable=False),
    # Revoking a key moves this to 0.
    sa.Column("works_until", sa.Double, nullable=False),
    sa.Column("kept_until", sa.Double, nullable=False),
    sa.Column("budget", sa.BigInteger, nullable=False),
    sa.Column("budget_spent", sa.Boolean, nullable=False),
    sa.Column("outage", sa.Text),
    sa.Index("gateway_keys_by_age", "kept_until"),
)

calls = sa.Table(
    "gateway_calls",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column(
        "key_sha256", sa.Text, sa.ForeignKey(keys.c.sha256, ondelete="CASCADE"), nullable=False
    ),
    # Above 0 while the call is open.
    sa.Column("held", sa.BigInteger, nullable=False),
    sa.Column("seen_at", sa.Double, nullable=False),
    sa.Column("prompt_tokens", sa.BigInteger, nullable=False),
    sa.Column("completion_tokens", sa.BigInteger, nullable=False),
    sa.Column("cost_usd", sa.Double),
    sa.Column("estimated", sa.Boolean, nullable=False),
    sa.Column("failed", sa.Boolean, nullable=False),
    sa.Index("gateway_calls_by_key", "key_sha256"),
)


class Admitted(NamedTuple):
    call_id: int
    hold: budget.Hold


class Settlement(NamedTuple):
    tokens: Tokens
    cost_usd: float | None
    estimated: bool
    outage: str | None
    budget_spent: bool


class Standing(NamedTuple):
    usage: GatewayUsage
    outage: str | None
    open_calls: int
    granted_at: float


def grant(connection: Connection, project: str, sha256: str, seconds: float, tokens: int) -> None:
    """Sending a grant twice neither renews a key nor revives one."""
    now = time.time()
    connection.execute(keys.delete().where(keys.c.kept_until < now))
    row = {
        "sha256": sha256,
        "project": project,
        "granted_at": now,
        "works_until": now + seconds,
        "kept_until": now + seconds + _KEPT_SECONDS,
        "budget": tokens,
        "budget_spent": False,
    }
    upsert(connection, keys, [row], replace=False)


def revoke(connection: Connection, project: str, sha256: str) -> bool:
    """Say whether the project has such a key."""
    owned = keys.update().where(keys.c.sha256 == sha256, keys.c.project == project)
    return bool(connection.execute(owned.values(works_until=0)).rowcount)


def is_live(connection: Connection, sha256: str) -> bool:
    return connection.scalar(_budget_of_live_key(sha256)) is not None


def _budget_of_live_key(sha256: str) -> sa.Select[int]:
    return sa.select(keys.c.budget).where(keys.c.sha256 == sha256, keys.c.works_until > time.time())


def admit(
    connection: Connection, sha256: str, demand: budget.Demand
) -> Admitted | Literal["dead", "wait", "spent"]:
    """Open a call if it fits. Locking the key's row makes replicas decide one at a time."""
    if (tokens := connection.scalar(_budget_of_live_key(sha256).with_for_update())) is None:
        return "dead"
    now = time.time()
    is_open = (calls.c.held > 0) & (calls.c.seen_at > now - LOST_SECONDS)
    used = sa.case((is_open, 0), else_=calls.c.prompt_tokens + calls.c.completion_tokens)
    totals = sa.select(_sum(used), _sum(sa.case((is_open, calls.c.held), else_=0)))
    spent, held = connection.execute(totals.where(calls.c.key_sha256 == sha256)).one()
    decision = budget.decide(demand, left=tokens - spent, held=held)
    if decision == "spent":
        connection.execute(keys.update().where(keys.c.sha256 == sha256).values(budget_spent=True))
    if isinstance(decision, str):
        return decision
    row = {
        "key_sha256": sha256,
        "held": decision.tokens,
        "seen_at": now,
        "prompt_tokens": demand.likely_prompt,
        "completion_tokens": 0,
        "estimated": True,
        "failed": False,
    }
    return Admitted(connection.scalar(calls.insert().returning(calls.c.id), row), decision)


def vouch_for(connection: Connection, call_ids: Collection[int]) -> list[int]:
    """Note that these calls are still running, and return those whose key has died."""
    now, these = time.time(), calls.c.id.in_(call_ids)
    connection.execute(calls.update().where(these).values(seen_at=now))
    dead = sa.select(calls.c.id).join(keys).where(these, keys.c.works_until <= now)
    return list(connection.scalars(dead))


def settle(connection: Connection, sha256: str, call_id: int, outcome: Settlement) -> None:
    key = keys.update().where(keys.c.sha256 == sha256)
    if outcome.budget_spent:
        connection.execute(key.values(budget_spent=True))
    if outcome.outage:
        note_outage(connection, sha256, outcome.outage)
    figures = {
        "held": 0,
        "prompt_tokens": outcome.tokens.prompt,
        "completion_tokens": outcome.tokens.completion,
        "cost_usd": outcome.cost_usd,
        "estimated": outcome.estimated,
        "failed": outcome.outage is not None,
    }
    connection.execute(calls.update().where(calls.c.id == call_id).values(figures))


def note_outage(connection: Connection, sha256: str, outage: str) -> None:
    connection.execute(keys.update().where(keys.c.sha256 == sha256).values(outage=outage))


def standing(connection: Connection, sha256: str) -> Standing:
    """A call that is still open counts as failed: ask again while there are any."""
    tokens = calls.c.prompt_tokens + calls.c.completion_tokens
    totals = sa.select(
        sa.func.count().label("calls"),
        _sum(calls.c.prompt_tokens).label("prompt"),
        _sum(calls.c.completion_tokens).label("completion"),
        sa.func.sum(calls.c.cost_usd).label("cost"),
        sa.func.count().filter(calls.c.cost_usd.is_(None), tokens > 0).label("unpriced"),
        sa.func.count().filter(calls.c.estimated).label("estimated"),
        sa.func.count().filter(calls.c.failed | (calls.c.held > 0)).label("failed"),
        sa.func.count().filter(calls.c.held > 0).label("open"),
    )
    found = connection.execute(totals.where(calls.c.key_sha256 == sha256)).one()
    key = connection.execute(keys.select().where(keys.c.sha256 == sha256)).one()
    usage = GatewayUsage(
        calls=found.calls,
        prompt_tokens=found.prompt,
        completion_tokens=found.completion,
        cost_usd=None if found.unpriced else found.cost,
        estimated_calls=found.estimated,
        failed_calls=found.failed,
        budget_spent=key.budget_spent,
    )
    return Standing(usage, key.outage, found.open, key.granted_at)


def _sum(column: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.coalesce(sa.func.sum(column), 0), sa.BigInteger)
