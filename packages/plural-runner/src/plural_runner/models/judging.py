"""Ask a model to grade an answer, and read its verdict."""

import re
from typing import Any

from attrs import frozen

from plural.protocol import codec, jsontext, limits
from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.definitions.judge import JudgeVerifier
from plural_runner.definitions.verifier import VerifierOutput
from plural_runner.models.client import ModelClient
from plural_runner.models.errors import ModelError, RefusedError
from plural_runner.models.replies import CHAT, completion_of

_SCHEMA = {
    "type": "object",
    "properties": {
        "reasons": {"type": "string"},
        "score": {"type": "number", "minimum": 0, "maximum": 1},
    },
    "required": ["reasons", "score"],
    "additionalProperties": False,
}
# These steady a verdict, but some models refuse them.
_PREFERRED = {
    "temperature": 0,
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "verdict", "strict": True, "schema": _SCHEMA},
    },
}
# How chat templates mark a new speaker: <|im_start|>, </s>, [INST]. Local servers obey these even
# inside a message.
_MARKER = re.compile(r"<(?=[^\s=\d])|\[(?=/?[A-Z_]+\])")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


@frozen
class _Verdict:
    score: float
    reasons: str | list[str]


class Judge:
    def __init__(self, verifier: JudgeVerifier, client: ModelClient) -> None:
        self._verifier, self._client = verifier, client
        self._preferred = dict(_PREFERRED)

    async def grade(self, task: str, expected: Any, answer: Any) -> VerifierOutput:
        """Raise `ModelError` rather than guess a score."""
        if answer is None or (isinstance(answer, str) and not answer.strip()):
            return VerifierOutput(0, "No answer.")
        verifier = self._verifier
        messages = [
            {"role": "system", "content": verifier.prompt + verifier.rubric},
            {"role": "user", "content": quoted(task, expected, answer)},
        ]
        request = {**verifier.sampling, "model": verifier.model, "messages": messages}
        while True:
            preferred = self._preferred.keys() - request.keys()
            try:
                reply = await self._client.call(CHAT, self._preferred | request)
            except RefusedError as refusal:
                unwanted = [name for name in preferred if refusal.mentions(name)]
                if not unwanted or not refusal.is_about_the_request:
                    raise
                for name in unwanted:
                    self._preferred.pop(name, None)
            else:
                return read_verdict(completion_of(reply).text)


def quoted(task: str, expected: Any, answer: Any) -> str:
    """Write the three as one JSON object, which nothing in them can end."""
    reference = {} if expected is None else {"reference": expected}
    text = jsontext.dumps({"task": task, **reference, "answer": answer}, indent=True).decode()
    return _MARKER.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def read_verdict(text: str) -> VerifierOutput:
    """The whole reply must be the verdict: one found inside it might be quoted from the answer."""
    body = text.strip()
    if fenced := _FENCED.fullmatch(body):
        body = fenced[1]
    try:
        fields = jsontext.parse(body.encode(), what="The verdict", limit=limits.ANSWER_BYTES)
        verdict = codec.structure(fields, _Verdict, ignore_unknown=True)
    except InputError:
        verdict = None
    if verdict is None or not 0 <= verdict.score <= 1:
        raise ModelError(
            f"The model's reply, \"{one_line(text, 300)}\", isn't a JSON verdict with reasons and "
            "a score from 0 to 1. Check the rubric, or choose another model."
        )
    return VerifierOutput(verdict.score, verdict.reasons)
