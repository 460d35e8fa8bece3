"""The Agents of a Job with their keys, and the link that each is reached by."""

from collections.abc import Callable

from attrs import field, frozen

from plural.protocol import identity, signing
from plural.protocol.errors import InputError
from plural_runner.definitions.agent import Agent
from plural_runner.episode.address import Address
from plural_runner.episode.desk import Desk
from plural_runner.episode.tokens import Mask
from plural_runner.job.link import Link
from plural_runner.job.options import Options
from plural_runner.results.records import AgentRecord

# Returns the value of the secret with a given name, if it is set.
SecretLookup = Callable[[str], str | None]


@frozen
class Entrant:
    agent: Agent
    keys: list[bytes] = field(repr=False)
    mask: Mask

    @property
    def record(self) -> AgentRecord:
        return agent_record(self.agent)

    @property
    def secret_name(self) -> str:
        return self.agent.external.signing_key

    def link(self, options: Options, address: Address, desk: Desk) -> Link:
        from plural_runner.job.client import ServiceClient
        from plural_runner.job.transport import ServiceLink

        client = ServiceClient(self.agent.external, self.keys)
        return ServiceLink(client, options.transport, address, desk)


def agent_record(agent: Agent) -> AgentRecord:
    external = agent.external
    return AgentRecord(
        name=agent.name,
        model=agent.model or agent.name,
        version=external.version,
        url=external.url,
        revision=identity.revision(external.url, external.version),
    )


def enter(agent: Agent, secret: SecretLookup) -> Entrant:
    """Raise `InputError` now for anything that would keep the Job from calling *agent*."""
    name = agent.external.signing_key
    if not (value := secret(name)):
        raise InputError(
            f'Agent "{agent.name}" signs with the secret {name}, which isn\'t set.\n'
            f"Export it, or run: plural secret set {name}"
        )
    keys = signing.parse_keys(value, source=f"The secret {name}")
    if ca_file := agent.external.ca_file:
        from plural.outgoing import trusting

        trusting(ca_file)
    return Entrant(agent, keys, Mask(key.removeprefix(signing.KEY_PREFIX) for key in value.split()))
