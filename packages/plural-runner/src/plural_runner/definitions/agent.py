"""An Agent: what a Job scores."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen

from plural.protocol import codec, identity
from plural.protocol.errors import FieldError
from plural_runner.definitions import endpoint as endpoints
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


def _external(given: External | Mapping[str, Any] | None) -> External | None:
    if given is None or isinstance(given, External):
        return given
    return codec.structure(given, External, place="external")


def belongs_to_the_service(name: str) -> FieldError:
    problem = "can't be set on an External Agent: it belongs to the service. Remove it."
    return FieldError(problem, (name,))


@frozen(kw_only=True)
class Agent:
    """Someone else's service, if *external* is given. Otherwise a model in Plural's own Harness.

    Attributes:
        model: The model to call. For an External Agent, only the name that results show.
        endpoint: An OpenAI-compatible address, such as https://api.openai.com/v1.
        api_key: The name of the secret that holds its key, never the key.
        sampling: Further fields of each request, such as `temperature`.
    """

    name: str = field(validator=fields.text)
    version: str = field(default="0.1.0", validator=fields.name)
    model: str = ""
    external: External | None = field(default=None, converter=_external)
    harness: Literal["tool-loop"] | None = None
    endpoint: str = ""
    api_key: str | None = None
    sampling: Mapping[str, Any] = field(factory=dict, converter=endpoints.sampling, hash=False)

    def __attrs_post_init__(self) -> None:
        identity.check_name(self.name)
        if self.external:
            for name in ("harness", "endpoint", "api_key", "sampling"):
                if getattr(self, name):
                    raise belongs_to_the_service(name)
            return
        for name in ("endpoint", "model"):
            if not getattr(self, name):
                problem = "is missing. An Agent needs either external, or a model and an endpoint."
                raise FieldError(problem, (name,))
        if self.harness not in (None, "tool-loop"):
            raise FieldError('must be "tool-loop", the only Harness.', ("harness",))
        endpoints.base_url(self.endpoint, keyed=self.secret_name is not None)

    @property
    def secret_name(self) -> str | None:
        """The secret that a Job signs with, or calls the model with."""
        if self.external:
            return self.external.signing_key
        return endpoints.secret_name(self.endpoint, self.api_key)
