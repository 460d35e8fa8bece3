"""What a Job needs of a model gateway: a key for each execution, and an account of its use."""

from typing import NamedTuple, Protocol

from plural.protocol.messages import Gateway
from plural_runner.results.records import AgentRecord, GatewayUsage


class Account(NamedTuple):
    usage: GatewayUsage | None = None
    # What went wrong at the gateway or behind it, if anything did.
    outage: str | None = None

    @property
    def budget_spent(self) -> bool:
        return bool(self.usage and self.usage.budget_spent)


class Grant(Protocol):
    @property
    def gateway(self) -> Gateway | None:
        """What the agent is given: nothing, if the gateway is out of reach."""

    async def revoke(self) -> Account:
        """Never raises. A key that can't be revoked still expires."""


class GatewayKeys(Protocol):
    async def grant(self, agent: AgentRecord, seconds: float) -> Grant | None:
        """Open the gateway to one execution for *seconds*, if there is one. Never raises.

        The key has a token's form, so it is masked wherever a token would be.
        """
