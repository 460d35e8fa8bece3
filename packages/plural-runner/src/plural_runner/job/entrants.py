"""The Agents of a Job with their keys, and the link that each is reached by."""

import abc
from collections.abc import Callable

from attrs import field, frozen

from plural.protocol import identity, signing
from plural.protocol.errors import InputError
from plural_runner.definitions.agent import Agent, External
from plural_runner.definitions.endpoint import base_url
from plural_runner.episode.address import Address
from plural_runner.episode.desk import Desk
from plural_runner.episode.tokens import Mask
from plural_runner.job.link import Link
from plural_runner.job.options import Options
from plural_runner.results.records import AgentRecord

# Returns the value of the secret with a given name, if it is set.
SecretLookup = Callable[[str], str | None]


@frozen
class Entrant(abc.ABC):
    agent: Agent
    mask: Mask

    @property
    def record(self) -> AgentRecord:
        return agent_record(self.agent)

    @property
    def secret_name(self) -> str:
        return self.agent.secret_name or ""

    @abc.abstractmethod
    def link(self, options: Options, address: Address, desk: Desk) -> Link: ...


@frozen
class ServiceEntrant(Entrant):
    external: External
    keys: list[bytes] = field(repr=False)

    def link(self, options: Options, address: Address, desk: Desk) -> Link:
        from plural_runner.job.client import ServiceClient
        from plural_runner.job.transport import ServiceLink

        client = ServiceClient(self.external, self.keys)
        return ServiceLink(client, options.transport, address, desk)


@frozen
class BaselineEntrant(Entrant):
    key: str | None = field(repr=False)

    def link(self, options: Options, address: Address, desk: Desk) -> Link:
        from plural_runner.job.baseline import BaselineLink

        return BaselineLink(self.agent, self.key)


def agent_record(agent: Agent) -> AgentRecord:
    if external := agent.external:
        url, version = identity.shown_url(external.url), external.version
        revision = identity.revision(external.url, version)
    else:
        from plural_runner.models import harness

        url, version = base_url(agent.endpoint, keyed=False), agent.version
        revision = harness.revision(agent)
    return AgentRecord(
        name=agent.name,
        model=agent.model or agent.name,
        version=version,
        url=url,
        revision=revision,
        external=external is not None,
    )


def enter(agent: Agent, secret: SecretLookup) -> ServiceEntrant | BaselineEntrant:
    """Raise `InputError` now for anything that would keep the Job from calling *agent*."""
    if (external := agent.external) is None:
        from plural_runner.models.keys import find_key

        key = find_key(agent.secret_name, secret, user=f'Agent "{agent.name}"')
        return BaselineEntrant(agent, Mask(), key)
    name = external.signing_key
    if not (value := secret(name)):
        raise InputError(
            f'Agent "{agent.name}" signs with the secret {name}, which isn\'t set.\n'
            f"Export it, or run: plural secret set {name}"
        )
    keys = signing.parse_keys(value, source=f"The secret {name}")
    if ca_file := external.ca_file:
        from plural.outgoing import trusting

        trusting(ca_file)
    mask = Mask(key.removeprefix(signing.KEY_PREFIX) for key in value.split())
    return ServiceEntrant(agent, mask, external, keys)
