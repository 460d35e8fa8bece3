"""Turn a production trace into a row of a cases file. No I/O."""

import hashlib
from typing import Any

from plural.protocol import atif
from plural.protocol.errors import InputError
from plural_runner.results.integrity import final_message


def case_from(trace: atif.Trajectory, trace_id: str) -> dict[str, Any]:
    """The instructions are the conversation up to the user's last message.

    Raises:
        InputError: It makes no case. The message continues "… because".
    """
    facts = trace.facts()
    if facts.in_progress:
        raise InputError("it is still in progress")
    said = [(step.source, atif.text_of(step.message)) for step in trace.steps]
    turns = [(source, text) for source, text in said if source != "system" and text.strip()]
    while turns and turns[-1][0] != "user":
        turns.pop()
    if not turns:
        raise InputError("it holds no message from the user")
    conversation = "\n\n".join(f"{source.title()}: {text}" for source, text in turns)
    # Ids are unique only within an Agent, and may hold anything. A Task's name may not.
    name = hashlib.sha256(f"{trace.agent.name}/{trace_id}".encode()).hexdigest()[:12]
    return {
        "name": f"trace-{name}",
        "instructions": conversation if len(turns) > 1 else turns[0][1],
        "expected": _answer(trace, facts),
        "tags": [f"{name}={value}" for name, value in facts.tags.items()],
        "trace_id": trace_id,
        "agent": trace.agent.name,
    }


def _answer(trace: atif.Trajectory, facts: atif.RunFacts) -> Any:
    """A run that failed, or whose end is missing, has none."""
    if facts.answer is not None or facts.status == "failed" or facts.dropped_steps:
        return facts.answer
    last = next((step for step in reversed(trace.steps) if step.source != "system"), None)
    return final_message(trace) if last and last.source == "agent" else None
