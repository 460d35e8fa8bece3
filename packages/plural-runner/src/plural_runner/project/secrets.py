"""A project's secrets, encrypted at rest with a key that is kept outside the project.

`.plural/secrets.json` is `{"format": 1, "secrets": {NAME: FERNET_TOKEN}}`. The key is
`secrets.key` in the user's configuration folder. Only their owner can read either.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from plural.protocol import codec, identity, jsontext, signing
from plural.protocol.errors import InputError
from plural.protocol.text import suggest
from plural_runner.results.writer import keep_out_of_git, replace

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

FORMAT = 1
_PRIVATE = 0o600


@frozen
class _Store:
    format: int
    secrets: dict[str, str] = Factory(dict)


def key_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("plural") / "secrets.key"


class Secrets:
    def __init__(self, root: Path) -> None:
        self.file = root / ".plural" / "secrets.json"

    def get(self, name: str) -> str | None:
        """The environment beats the store."""
        if exported := os.environ.get(name):
            return exported
        if (token := self._read().get(name)) is None:
            return None
        from cryptography.fernet import InvalidToken

        try:
            return _cipher().decrypt(token).decode()
        except (InvalidToken, FileNotFoundError):
            raise InputError(
                f"The secret {name} was stored with another key than {key_file()}, perhaps on "
                f"another machine.\nExport it, or run: plural secret set {name}"
            ) from None

    def names(self) -> list[str]:
        return sorted(self._read())

    def set(self, name: str, value: str) -> None:
        identity.check_variable_name(name, "NAME")
        if not value:
            raise InputError(f"The value for {name} is empty. Type it, or pipe it in.")
        if name.endswith("_SIGNING_KEY"):
            signing.parse_keys(value, source=f"The value for {name}")
        with self._editing() as secrets:
            if not key_file().exists():
                from cryptography.fernet import Fernet

                replace(key_file(), Fernet.generate_key(), mode=_PRIVATE)
            secrets[name] = _cipher().encrypt(value.encode()).decode()

    def remove(self, name: str) -> None:
        identity.check_variable_name(name, "NAME")
        with self._editing() as secrets:
            if secrets.pop(name, None) is None:
                raise InputError(f"No secret named {name} is stored. {suggest(name, secrets)}")

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, str]]:
        """One lock for all projects, since it also guards the making of their one key."""
        key_file().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, lock := os.open(key_file().parent, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield (secrets := self._read())
            keep_out_of_git(self.file.parent)
            replace(self.file, codec.encode(_Store(FORMAT, secrets)), mode=_PRIVATE)

    def _read(self) -> dict[str, str]:
        if not self.file.exists():
            return {}
        try:
            fields = jsontext.loads(self.file.read_bytes())
            stored = fields.get("format") if isinstance(fields, dict) else None
            if not isinstance(stored, int) or stored <= FORMAT:
                return codec.structure(fields, _Store).secrets
        except InputError:
            raise InputError(
                f"{self.file} is damaged. Restore it, or delete it and set the secrets again."
            ) from None
        raise InputError(
            f"{self.file} is a secret store of format {stored}, and this Plural reads up to "
            f"format {FORMAT}. Upgrade Plural to open it."
        )


def _cipher() -> "Fernet":
    from cryptography.fernet import Fernet

    try:
        return Fernet(key_file().read_bytes())
    except ValueError:
        raise InputError(
            f"{key_file()} is damaged. Restore it, or delete it and set the secrets again."
        ) from None
