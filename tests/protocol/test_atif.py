import json
import re
from pathlib import Path

import atif as reference
import jsonschema
import pytest
from hypothesis import given

from plural.protocol import atif, codec
from plural.protocol.errors import FieldError
from plural.protocol.schemas import json_schemas
from tests.support.scripted import calling, trace_of
from tests.support.strategies import json_objects

IMAGE = {"type": "image", "source": {"media_type": "image/png", "path": "a.png"}}
AUDIO = {"type": "audio", "source": {"media_type": "audio/wav", "path": "a", "duration_sec": 1.5}}
RESULT = {
    "source_call_id": "c",
    "content": "r",
    "subagent_trajectory_ref": [{"trajectory_id": "s"}],
}
FULL = trace_of(
    {"source": "user", "message": [{"type": "text", "text": "hi"}, IMAGE, AUDIO]},
    {
        "timestamp": "2027-01-02T03:04:05Z",
        "model_name": "m",
        "reasoning_effort": "low",
        "reasoning_content": "hm",
        "tool_calls": [{"tool_call_id": "c", "function_name": "f", "arguments": {"a": None}}],
        "observation": {"results": [RESULT]},
        "metrics": {"prompt_tokens": 2, "cost_usd": 0.5, "logprobs": [-0.5]},
        "llm_call_count": 1,
    },
    session_id="x",
    final_metrics={"total_steps": 2},
    subagent_trajectories=[trace_of("done", trajectory_id="s")],
)


def test_a_trace_with_every_kind_of_part_round_trips_and_is_valid_for_the_atif_package():
    written = json.loads(codec.encode(atif.read(FULL)))
    assert written == FULL
    reference.Trajectory.model_validate(written)


@given(json_objects)
def test_free_form_fields_round_trip(extra):
    document = trace_of({"extra": extra}, extra={"mine": extra})
    assert json.loads(codec.encode(atif.read(document))) == document


@pytest.mark.parametrize("minor", range(9))
def test_every_version_is_read(minor):
    assert atif.read(trace_of("hi", schema_version=f"ATIF-v1.{minor}")).steps[0].message == "hi"


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (trace_of("a", schema_version="ATIF-v2.0"), "schema_version"),
        (trace_of({"step_id": 2}), "steps[0].step_id"),
        (trace_of({"message": None}), "steps[0].message"),
        (trace_of({"source": "tool"}), "steps[0].source"),
        (trace_of({"timestamp": "noon"}), "steps[0].timestamp"),
        (trace_of(calling("f", source="user")), "steps[0].tool_calls"),
        (trace_of({"message": [{"type": "image"}]}), "steps[0].message[0].source"),
        (trace_of(calling("f", observation={"results": [RESULT]})), "results[0].source_call_id"),
        (trace_of("a", extra={"plural": {"dropped_steps": "3"}}), "extra.plural.dropped_steps"),
    ],
)
def test_a_malformed_trace_is_refused_by_field(document, field):
    with pytest.raises(FieldError, match=re.escape(field + " ")):
        atif.read(document)


def test_the_schemas_accept_the_documented_messages_and_refuse_broken_ones():
    schemas = json_schemas()
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    ping, start, trace, _ = map(json.loads, re.findall(r"```json\n(.*?)```", page, re.DOTALL))
    good = [("ping", ping), ("episode-start", start), ("trace", trace), ("trace", FULL)]
    for name, message in [*good, ("first-reply", {"response": 1, "trace": FULL})]:
        jsonschema.validate(message, schemas[name])
    bad = [("episode-start", ping), ("finish", {}), ("first-reply", {"trace": {"steps": []}})]
    for name, message in bad:
        assert not jsonschema.Draft202012Validator(schemas[name]).is_valid(message)
