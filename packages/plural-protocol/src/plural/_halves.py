"""Reach the runner or the kit only when asked, and say what to install when one is missing."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_EXTRAS = {"plural_runner": "runner", "plural_external": "external"}


def install_hint(extra: str) -> str:
    # Never by bare name: "plural" on the public index is someone else's package.
    return f'In a checkout of Plural, run: pip install ".[{extra}]"'


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        extra = _EXTRAS[error.name]
        message = f"{name} is part of plural-{extra}, which isn't installed. {install_hint(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from None


def load(namespace: dict[str, Any], homes: dict[str, str], name: str) -> Any:
    """Import *name* from its module in *homes*, for the `__getattr__` of *namespace*."""
    if name not in homes:
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
    with explained(f"{namespace['__name__']}.{name}"):
        namespace[name] = getattr(importlib.import_module(homes[name]), name)
    return namespace[name]
