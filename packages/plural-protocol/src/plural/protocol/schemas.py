"""JSON Schemas of the protocol's messages, generated from their types."""

from plural.protocol import atif, messages
from plural.protocol.schema import Schema, of_record

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def json_schemas() -> dict[str, Schema]:
    """Name each schema. All allow unknown fields, since receivers ignore them."""
    trace = of_record(atif.Trajectory, closed=False)
    finish = of_record(messages.Finish, closed=False)
    schemas = {
        "ping": _request(messages.Ping),
        "episode-start": _request(messages.EpisodeStart),
        "first-reply": {
            **finish,
            "properties": {**finish["properties"], "trace": {"$ref": "#/$defs/Trajectory"}},
            "$defs": trace["$defs"],
        },
        "action-reply": of_record(messages.ActionReply, closed=False),
        "trace": trace,
        "finish": {**finish, "anyOf": [{"required": [name]} for name in finish["properties"]]},
    }
    return {name: {"$schema": _DIALECT, "title": name, **each} for name, each in schemas.items()}


def _request(kind: type) -> Schema:
    schema = of_record(kind, closed=False)
    return {**schema, "required": ["protocol", "type", *schema["required"]]}
