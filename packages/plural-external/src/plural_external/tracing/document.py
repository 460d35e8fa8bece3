"""Write a recording as ATIF: censored first, then trimmed, so that no cut splits a secret."""

import itertools
from collections import deque
from collections.abc import Collection
from typing import Any

from plural.protocol import jsontext
from plural.protocol.text import counted, shorten
from plural_external.tracing import values
from plural_external.tracing.calls import Call, Step
from plural_external.tracing.privacy import FIELDS, Censor, Policy
from plural_external.tracing.recording import Recording
from plural_external.tracing.transcript import Transcript, timestamp

SCHEMA_VERSION = "ATIF-v1.8"
ERROR_CHARS = 4000
_TOTALS = ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")


def encode(recording: Recording) -> bytes:
    policy = recording.policy
    censor = Censor(policy, hopeful=True) if policy.off or policy.patterns else None
    document = _build(recording, censor)
    data = jsontext.dumps(document)
    # Most traces have nothing to hide, and one search of the whole is enough to tell.
    if not policy.patterns and policy.finds_secret(data):
        document = _build(recording, Censor(policy))
        data = jsontext.dumps(document)
    return data if len(data) <= recording.max_bytes else _trimmed(document, recording.max_bytes)


def error_text(recording: Recording, error: str) -> str:
    censor = Censor(recording.policy)
    if recording.policy.off:
        _build(recording, censor)
    return shorten(censor.error(error), ERROR_CHARS)


def _build(recording: Recording, censor: Censor | None) -> dict[str, Any]:
    # In this order: a trace that says it has ended must hold everything up to its end.
    ending, sequence = recording.ending, next(recording.writes)
    transcript = Transcript(list(recording.events), recording.actions, recording.always_acted)
    steps, started = transcript.steps, timestamp(recording.started)

    facts: dict[str, Any] = {"status": "in_progress", "started_at": started, "sequence": sequence}
    if ending:
        facts.update(status="completed", ended_at=timestamp(ending.at))
        if ending.error is not None:
            facts.update(status="failed", error=ending.error)
        elif (answer := values.shallow(values.restore(recording.answer))) is not None:
            facts["answer"] = answer
    facts["dropped_steps"] = recording.dropped_events
    facts["not_captured"] = sorted(recording.policy.off)
    facts["tags"] = recording.tags
    notes = [(at, values.shallow(values.restore(noted))) for at, noted in list(recording.metadata)]
    facts["metadata"] = {name: value for _, noted in notes for name, value in noted.items()}

    said = next((step for step in reversed(steps) if step["source"] == "agent"), None)
    answered = "answer" in facts
    if said and not (answered and said["message"] == jsontext.as_text(facts["answer"])):
        said = None
    if censor:
        _censor_steps(transcript, deque(notes), censor, recording.actions or ())
        _censor_facts(facts, censor, composed=said is None)
    if answered and not said:
        text = jsontext.as_text(facts.get("answer", ""))
        steps.append(
            {
                "source": "agent",
                "timestamp": facts["ended_at"],
                "message": text,
                "llm_call_count": 0,
            }
        )
    if "error" in facts:
        facts["error"] = _cut(facts["error"], recording.policy)
    # Harbor refuses a trace with no steps.
    steps = steps or [{"source": "user", "timestamp": started, "message": ""}]

    totals = _finish_steps(steps, recording)
    document = {
        "schema_version": SCHEMA_VERSION,
        "session_id": recording.id,
        "trajectory_id": recording.id,
        "agent": recording.agent,
        "steps": steps,
        "final_metrics": {**totals, "total_steps": len(steps) + recording.dropped_events},
        "extra": {"plural": facts},
    }
    if recording.dropped_events:
        _note_dropped(document, recording.dropped_events)
    return document


def _censor_steps(
    transcript: Transcript,
    notes: deque[tuple[float, Any]],
    censor: Censor,
    actions: Collection[str],
) -> None:
    """What is turned off is hidden from its own step onwards; a system prompt, from the start."""
    for step in transcript.steps:
        if step["source"] == "system":
            censor.keeps("system_prompt", step["message"])
    instructions, keeps_usage = transcript.instructions, censor.keeps("usage", None)
    for step in transcript.steps:
        while notes and timestamp(notes[0][0]) <= step["timestamp"]:
            censor.keeps("metadata", notes.popleft()[1])
        if "reasoning_content" in step:
            thought = step.pop("reasoning_content")
            if censor.keeps("reasoning", thought):
                step["reasoning_content"] = censor.text(thought)
        if text := step["message"]:
            composed = "llm_call_count" not in step
            if composed:
                censor.watch_messages_in(text := censor.without_listed_messages(text))
            if not censor.keeps(FIELDS[step["source"]], text):
                step["message"] = ""
            elif step is instructions:
                step["message"] = censor.label(text)
            else:
                step["message"] = censor.text(text, composed=composed)
        if "model_name" in step:
            step["model_name"] = censor.label(step["model_name"])
        if not keeps_usage:
            step.pop("metrics", None)
        if "extra" in step:
            step["extra"]["plural"]["error"] = censor.error(step["extra"]["plural"]["error"])
        for call in step.get("tool_calls", ()):
            _censor_call(call, censor, actions)


def _censor_call(call: Call, censor: Censor, actions: Collection[str]) -> None:
    call.id = censor.label(call.id)
    # The Job chose the names of its actions, and counts calls by them.
    call.name = call.name if call.name in actions else censor.label(call.name)
    kept = censor.keeps("tool_arguments", call.arguments)
    call.arguments = censor.value(call.arguments) if kept else {}
    if call.acted_with is not None:
        kept = censor.keeps("tool_arguments", call.acted_with)
        call.acted_with = censor.value(call.acted_with) if kept else None
    if call.result is not None:
        result, call.result = call.result, None
        censor.watch_messages_in(result)
        if censor.keeps("tool_results", result):
            # Both as values and as the JSON text that the trace holds: a pattern may fit either.
            result = result if isinstance(result, str) else censor.value(result)
            call.result = censor.text(jsontext.as_text(result))
    if call.error is not None:
        call.error = censor.error(call.error)


def _censor_facts(facts: dict[str, Any], censor: Censor, *, composed: bool) -> None:
    censor.watch_messages_in([facts["metadata"], facts.get("answer")])
    if "answer" in facts:
        answer = facts.pop("answer")
        if censor.keeps("messages", answer):
            facts["answer"] = censor.value(answer, composed=composed)
    kept = censor.keeps("metadata", facts["metadata"])
    facts["metadata"] = censor.value(facts["metadata"], composed=True) if kept else {}
    facts["tags"] = {censor.label(k): censor.label(v) for k, v in facts["tags"].items()}
    if "error" in facts:
        facts["error"] = censor.error(facts["error"])


def _cut(error: str, policy: Policy) -> str:
    """No later search would find half a secret, so they are hidden before any cut."""
    if len(error) <= ERROR_CHARS:
        return error
    return shorten(Censor(Policy(secrets=policy.secrets)).label(error), ERROR_CHARS)


def _finish_steps(steps: list[Step], recording: Recording) -> dict[str, Any]:
    """Number the steps, put their calls in ATIF's shape, and return the totals of their metrics."""
    totals: dict[str, Any] = {}
    model, policy = recording.agent.get("model_name"), recording.policy
    for number, step in enumerate(steps, 1):
        step["step_id"] = number
        if "llm_call_count" in step:
            if model:
                step.setdefault("model_name", model)
            metrics = step.get("metrics", ())
            for name in _TOTALS:
                if name in metrics:
                    totals[name] = totals.get(name, 0) + metrics[name]
            if "extra" in step:
                failure = step["extra"]["plural"]
                failure["error"] = _cut(failure["error"], policy)
        if "tool_calls" in step:
            _finish_calls(step, policy)
    return {f"total_{name}": total for name, total in totals.items()}


def _finish_calls(step: Step, policy: Policy) -> None:
    written: dict[str, dict[str, Any]] = {}
    results = []
    for number, call in enumerate(step["tool_calls"], 1):
        call_id = call.id
        while not call_id or call_id in written:
            call_id = f"{call_id or 'call'}_{step['step_id']}_{number}"
        fields = {"tool_call_id": call_id, "function_name": call.name, "arguments": call.arguments}
        written[call_id] = fields
        if not call.executed:
            fields["extra"] = {"plural": {"executed": False}}
        elif call.acted_with is not None:
            fields["extra"] = {"plural": {"acted_with": call.acted_with}}
        result: dict[str, Any] = {"source_call_id": call_id}
        if call.result is not None:
            result["content"] = jsontext.as_text(call.result)
        if call.error is not None:
            error = _cut(call.error, policy)
            result.setdefault("content", error)
            result["extra"] = {"plural": {"error": error}}
        if len(result) > 1:
            results.append(result)
    step["tool_calls"] = list(written.values())
    if results:
        step["observation"] = {"results": results}


def _note_dropped(document: dict[str, Any], count: int) -> None:
    document["extra"]["plural"]["dropped_steps"] = count
    document["notes"] = f"The last {counted(count, 'step')} didn't fit in max_trace_bytes."


def _trimmed(document: dict[str, Any], limit: int) -> bytes:
    """Keep the first steps that fit, after shedding any outsized fact."""
    steps, facts = document["steps"], document["extra"]["plural"]
    total = document["final_metrics"]["total_steps"]
    stub = {name: steps[0][name] for name in ("step_id", "source", "timestamp")} | {"message": ""}
    if "error" in facts:
        facts["error"] = shorten(facts["error"], limit // 32)
    document["steps"] = [stub]
    _note_dropped(document, total)
    for name in sorted(
        facts.keys() & {"metadata", "tags", "answer"}, key=lambda n: -_size(facts[n])
    ):
        if _size(facts[name]) > limit // 2 or _size(document) > limit:
            del facts[name]
            facts.setdefault("dropped_fields", []).append(name)

    room = limit - _size(document) + _size(stub)
    sizes = itertools.accumulate(_size(step) + 1 for step in steps)
    fitting = sum(1 for _ in itertools.takewhile(lambda size: size <= room, sizes))
    # JSON takes at most six bytes for a character.
    stub["message"] = shorten(steps[0]["message"], max(1, (room - _size(stub)) // 6))
    if _size(stub) > room:
        stub["message"] = ""
    document["steps"] = steps[:fitting] or [stub]
    _note_dropped(document, total - fitting)
    if total == fitting:
        del document["notes"]
    return jsontext.dumps(document)


def _size(value: Any) -> int:
    return len(jsontext.dumps(value))
