"""The tables as they stand after the last migration. Times are seconds since 1970.

Wide values have tables of their own, so that the rows which lists scan stay narrow.
"""

import sqlalchemy as sa

metadata = sa.MetaData()

# SQLite numbers rows only for a key spelled INTEGER.
RowId = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _part_of(parent: str, name: str) -> sa.Column[int]:
    return sa.Column(name, RowId, sa.ForeignKey(parent, ondelete="CASCADE"), primary_key=True)


keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("sha256", sa.Text, nullable=False, unique=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("agent", sa.Text),
    sa.Column("label", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("revoked_at", sa.Double),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("key_id", sa.Text, sa.ForeignKey("keys.id"), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

revisions = sa.Table(
    "revisions",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("agent", sa.Text, primary_key=True),
    sa.Column("revision", sa.Text, primary_key=True),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("signing_key", sa.Text, nullable=False),
    sa.Column("ca_bundle", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    # The revision registered last is the Agent's latest, also after a rollback.
    sa.Column("registered_at", sa.Double, nullable=False),
)

traces = sa.Table(
    "traces",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("trace_id", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("seconds", sa.Double),
    sa.Column("steps", sa.Integer, nullable=False),
    sa.Column("tokens", sa.BigInteger),
    sa.Column("input", sa.Text, nullable=False),
    sa.Index("traces_by_name", "project", "trace_id", "agent", unique=True),
    sa.Index("traces_by_arrival", "project", "id", "started_at"),
    sa.Index("traces_by_agent", "project", "agent", "id"),
    sa.Index("traces_by_status", "project", "status", "id"),
)

trace_documents = sa.Table(
    "trace_documents",
    metadata,
    _part_of("traces.id", "trace"),
    sa.Column("deflated", sa.LargeBinary, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("job_id", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("exam_hash", sa.Text, nullable=False),
    sa.Column("running", sa.Boolean, nullable=False),
    sa.Column("heard_at", sa.Double, nullable=False),
    # How much of the Job's folder is held, as a `feed.Mark`, and whether that was all of it.
    sa.Column("tasks", sa.Integer, nullable=False),
    sa.Column("lines", sa.Integer, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("at_end", sa.Boolean, nullable=False),
    sa.Column("ended", sa.Integer, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    # The digest that the summary was made at, and when a running Job's may be made again.
    sa.Column("summarized", sa.Text),
    sa.Column("summarize_at", sa.Double),
    sa.Column("summary", sa.LargeBinary),
    sa.Index("jobs_by_id", "project", "job_id", unique=True),
    sa.Index("jobs_by_name", "project", "name", "job_id"),
)

tasks = sa.Table(
    "tasks",
    metadata,
    _part_of("jobs.id", "job"),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("tasks_by_name", "job", "name"),
)

task_tags = sa.Table(
    "task_tags",
    metadata,
    _part_of("jobs.id", "job"),
    sa.Column("tag", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sqlite_with_rowid=False,
)

trials = sa.Table(
    "trials",
    metadata,
    _part_of("jobs.id", "job"),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("grade", sa.Text, nullable=False),
    # The codes, each between spaces.
    sa.Column("findings", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)

trial_documents = sa.Table(
    "trial_documents",
    metadata,
    _part_of("jobs.id", "job"),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("brief", sa.LargeBinary, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Column("trace", sa.LargeBinary),
)

# The last two tables, like a Job's summary, are worked out from the Trials as those arrive.

job_marks = sa.Table(
    "job_marks",
    metadata,
    _part_of("jobs.id", "job"),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("marks", sa.LargeBinary, nullable=False),
)

boards = sa.Table(
    "boards",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("exam_hash", sa.Text, primary_key=True),
    sa.Column("last_job", sa.Text, nullable=False),
    sa.Column("board", sa.LargeBinary, nullable=False),
    sa.Column("grid", sa.LargeBinary, nullable=False),
)
