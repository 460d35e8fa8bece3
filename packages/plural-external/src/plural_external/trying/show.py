"""A trace as lines for a terminal."""

from collections.abc import Iterator

from plural.protocol import atif, jsontext
from plural.protocol.text import counted, one_line

_WIDTH = 300


def lines(trace: atif.Trajectory) -> Iterator[str]:
    facts = trace.facts()
    agent = one_line(f"{trace.agent.name} (release {trace.agent.version})")
    dropped = f", {facts.dropped_steps:,} more dropped" if facts.dropped_steps else ""
    status = facts.status.replace("_", " ")
    yield f"Trace of {agent}: {counted(len(trace.steps), 'step')}{dropped}, {status}"
    for step in trace.steps:
        speaker = f"{step.source} ({step.model_name})" if step.model_name else step.source
        said = one_line(atif.text_of(step.message), _WIDTH)
        yield f"{step.step_id:>3}. {one_line(speaker)}: {said}".rstrip()
        for call in step.tool_calls or ():
            called = f"{call.function_name} {jsontext.as_text(call.arguments)}"
            yield f"       calls {one_line(called, _WIDTH)}"
        for result in step.observation.results if step.observation else ():
            yield f"       gets  {one_line(atif.text_of(result.content), _WIDTH)}"
