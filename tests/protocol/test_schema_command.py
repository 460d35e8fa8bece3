import json

from plural.protocol.schemas import json_schemas
from tests.support.processes import plural


def test_the_command_prints_every_schema_or_the_one_named():
    schemas = json.loads(json.dumps(json_schemas()))
    assert json.loads(plural("protocol", "schema").stdout) == schemas
    assert json.loads(plural("protocol", "schema", "finish").stdout) == schemas["finish"]
    assert 'Did you mean "finish"?' in plural("protocol", "schema", "finnish", code=2).stderr
