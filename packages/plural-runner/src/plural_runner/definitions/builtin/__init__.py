"""The built-in Verifiers. An unusable answer scores 0, and an unusable key stops the Job early."""

import functools
from typing import Any

from attrs import fields_dict

from plural.protocol import codec
from plural.protocol.errors import FieldError
from plural.protocol.text import one_line, suggest
from plural_runner.definitions.builtin.choice import Choice
from plural_runner.definitions.builtin.number import Number
from plural_runner.definitions.builtin.structured import Json
from plural_runner.definitions.builtin.text import Contains, Exact, Regex
from plural_runner.definitions.verifier import DeterministicVerifier

CHECKS: dict[str, Any] = {
    "exact": Exact,
    "number": Number,
    "choice": Choice,
    "contains": Contains,
    "regex": Regex,
    "json": Json,
}


def built_in(
    kind: str, /, *, name: str | None = None, weight: float = 1, **options: Any
) -> DeterministicVerifier:
    """Give a built-in Verifier its options, as in `built_in("number", tolerance=0.01)`."""
    if kind not in CHECKS:
        problem = f'has no built-in "{one_line(kind)}". {suggest(kind, CHECKS)}'
        raise FieldError(problem, ("verifiers",))
    known = fields_dict(CHECKS[kind])
    for option in options.keys() - known:
        advice = suggest(option, [*known, "name", "weight"])
        raise FieldError(f"isn't an option of {kind}. {advice}", (one_line(option),))
    plain = {key: list(v) if isinstance(v, tuple) else v for key, v in options.items()}
    check = codec.structure(plain, CHECKS[kind])
    return DeterministicVerifier(name=name or kind, weight=weight, check=check)


# One value for all Tasks, so that it is hashed and sent to workers once.
by_name = functools.cache(built_in)
