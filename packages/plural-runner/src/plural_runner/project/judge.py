"""`verifiers/NAME/verifier.yaml` with `kind: judge`."""

import re
from typing import Any, Literal

from attrs import frozen

from plural.protocol import yamlfile
from plural_runner.definitions.judge import JudgeVerifier
from plural_runner.definitions.verifier import Verifier
from plural_runner.project.folders import Definition

_FILE_NAME = re.compile(r"[^\n]{1,200}\.(md|txt)", re.IGNORECASE)


@frozen(kw_only=True)
class _JudgeFile:
    name: str | None = None
    description: str = ""
    kind: Literal["judge"]
    model: str
    endpoint: str
    api_key: str | None = None
    rubric: str = "rubric.md"
    sampling: dict[str, Any] | None = None
    weight: float = 1


def load_judge(definition: Definition) -> Verifier:
    fields = definition.structure(_JudgeFile)
    rubric = _rubric(definition, fields.rubric.strip())
    with definition.at():
        return JudgeVerifier(
            name=definition.name,
            model=fields.model,
            endpoint=fields.endpoint,
            api_key=fields.api_key,
            rubric=rubric,
            sampling=yamlfile.plain(fields.sampling),
            weight=fields.weight,
        )


def _rubric(definition: Definition, written: str) -> str:
    """Return the text as it was written, or that of the .md or .txt file that it names."""
    return definition.text(written, "rubric") if _FILE_NAME.fullmatch(written) else written
