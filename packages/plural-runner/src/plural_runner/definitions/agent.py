"""An Agent: what a Job scores."""

import os
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from plural.protocol import codec, identity
from plural_runner.definitions import fields
from plural_runner.definitions.root import project_root


def _from_root(path: str | os.PathLike[str] | None) -> str | None:
    return str(project_root() / path) if path else None


@frozen(kw_only=True)
class External:
    """Someone else's web service.

    Attributes:
        signing_key: The name of the secret that holds the key, never the key.
        version: The service's release. With the url, it identifies the Agent's revision.
        ca_bundle: A CA file, for a service with a private certificate.
    """

    url: str = field(validator=fields.text)
    signing_key: str = field(validator=fields.text)
    version: str = field(default="0.1.0", validator=fields.name)
    ca_bundle: str | None = None

    def __attrs_post_init__(self) -> None:
        identity.check_url(self.url)
        identity.check_secret_name(self.signing_key)

    @property
    def ca_file(self) -> str | None:
        return _from_root(self.ca_bundle)


def _external(given: External | Mapping[str, Any]) -> External:
    if isinstance(given, External):
        return given
    return codec.structure(given, External, place="external")


@frozen(kw_only=True)
class Agent:
    """*model* is only the name that results show."""

    name: str = field(validator=fields.text)
    version: str = field(default="0.1.0", validator=fields.name)
    model: str = ""
    external: External = field(converter=_external)

    def __attrs_post_init__(self) -> None:
        identity.check_name(self.name)
