"""Check a production trace, and work out what lists and searches need of it. No I/O."""

import itertools
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from attrs import frozen

from plural.protocol import atif, codec, hub, identity, jsontext, limits
from plural.protocol.errors import FieldError, InputError, TooLargeError
from plural.protocol.text import one_line
from plural_runner.hub import words
from plural_runner.results.integrity import reported_usage

# A final write's place among the writes of its trace: after every other.
FINAL = 2**62
# Lists show this much of an id, so it is a word to search by too.
SHORT_ID_CHARS = 8
_MOST_TAGS = 100


@frozen(kw_only=True)
class Brief:
    """A trace, as lists show it."""

    trace_id: str
    agent: str
    version: str
    status: str
    started_at: float
    seconds: float | None
    steps: int
    tokens: int | None
    input: str


@frozen
class Incoming:
    brief: Brief
    sequence: int
    deflated: bytes
    words: str


Sifted = tuple[list[Incoming], list[hub.RefusedTrace]]


def sift(body: bytes, agent: str | None) -> Sifted:
    """Part the JSON of a `TraceBatch` into good and bad traces. With *agent*, others' are bad."""
    fields = jsontext.parse(
        body, what="The batch", limit=hub.BATCH_BYTES, nesting=limits.NESTING + 2
    )
    batch = codec.structure(fields, hub.TraceBatch, place="The batch", ignore_unknown=True)
    if len(batch.traces) > hub.BATCH_TRACES:
        raise TooLargeError(f"The batch has over {hub.BATCH_TRACES} traces. Send fewer at a time.")
    accepted, refused, now = [], [], time.time()
    for index, document in enumerate(batch.traces):
        try:
            accepted.append(_accept(document, only_agent=agent, now=now))
        except InputError as error:
            refused.append(hub.RefusedTrace(index=index, error=str(error)))
    return accepted, refused


def _accept(document: Any, *, only_agent: str | None, now: float) -> Incoming:
    trace = atif.read(document)
    agent = identity.check_name(trace.agent.name, "agent.name")
    if only_agent not in (None, agent):
        raise InputError(f'This key writes only the traces of "{only_agent}", not of "{agent}".')
    data = jsontext.dumps(document)
    if len(data) > limits.TRACE_BYTES:
        raise jsontext.too_large("The trace", limits.TRACE_BYTES)

    facts, usage = trace.facts(), reported_usage(trace)
    times = [step.timestamp for step in trace.steps if step.timestamp] or [""]
    started, ended = _seconds(facts.started_at or times[0]), _seconds(facts.ended_at or times[-1])
    tokens = [usage.prompt_tokens, usage.completion_tokens] if usage else []
    asked = next((step for step in reversed(trace.steps) if step.source == "user"), None)
    brief = Brief(
        trace_id=_id_of(trace),
        agent=agent,
        version=one_line(trace.agent.version),
        status=facts.status,
        # A wrong clock mustn't keep a trace from being pruned.
        started_at=min(started, now) if started and started > 0 else now,
        seconds=ended - started if started and ended and ended >= started else None,
        steps=len(trace.steps),
        tokens=sum(filter(None, tokens)) or None,
        input=one_line(atif.text_of(asked.message), 160) if asked else "",
    )
    tags = itertools.islice(facts.tags.items(), _MOST_TAGS)
    labels = [label for name, value in tags for label in (name, f"{name}={value}")]
    fields = {"agent": agent, "status": brief.status, "version": brief.version}
    found = words.words_in(words.unescaped("\n".join(_texts(brief, trace, facts))))
    return Incoming(
        brief,
        min(max(facts.sequence, 0), FINAL - 1) if facts.in_progress else FINAL,
        zlib.compress(data, 1),
        " ".join([*words.labels(labels, **fields), *found]),
    )


def _id_of(trace: atif.Trajectory) -> str:
    """Before v1.7, ATIF had only `session_id`. Since then, several runs may share one."""
    trace_id = (
        trace.trajectory_id or (trace.schema_version < "ATIF-v1.7" and trace.session_id) or ""
    )
    if not (trace_id.strip(". ") and len(trace_id) <= 200 and trace_id.isprintable()):
        problem = "must name the trace, in up to 200 printable characters."
        raise FieldError(problem, ("trajectory_id",), "The trace")
    return trace_id


def _seconds(text: str | None) -> float | None:
    if not text:
        return None
    at = datetime.fromisoformat(text)
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp()


def _texts(brief: Brief, trace: atif.Trajectory, facts: atif.RunFacts) -> Iterator[str]:
    """Yield what a search finds, with what matters most first, as long traces are cut short."""
    yield from (brief.trace_id, brief.trace_id[:SHORT_ID_CHARS], brief.version, facts.error or "")
    yield from _leaves([facts.tags, facts.metadata, facts.answer])
    steps = list(trace.all_steps())
    for step in steps:
        yield atif.text_of(step.message)
        yield from (step.model_name or "", atif.error_of(step) or "")
    for step in steps:
        for call in step.tool_calls or ():
            yield call.function_name
            yield from _leaves(call.arguments)
        for result in step.observation.results if step.observation else ():
            yield from (atif.text_of(result.content), atif.error_of(result) or "")
        yield step.reasoning_content or ""


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _leaves(child)
    elif value is not None:
        yield str(value)
