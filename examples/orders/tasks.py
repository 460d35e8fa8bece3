"""A Task for the example agents: find an order, and refund it only if it was lost."""

from plural import (
    ActionError,
    App,
    DeterministicVerifier,
    Environment,
    ObservedEpisode,
    Resource,
    State,
    Task,
    VerifierOutput,
    action,
)

STATUSES = {41: "delivered", 42: "lost"}


class Refunds(State):
    orders: tuple[int, ...] = ()


class Shop(App[Refunds]):
    """A shop's order desk."""

    @action
    def lookup(self, order: int) -> str:
        """Return an order's status."""
        if order not in STATUSES:
            raise ActionError(f"There is no order {order}.")
        return STATUSES[order]

    @action
    def refund(self, order: int) -> str:
        """Refund an order."""
        self.state.orders += (order,)
        return "refunded"


def only_the_lost_order(episode: ObservedEpisode) -> VerifierOutput:
    return VerifierOutput(score=float(list(episode.state["orders"]) == [42]))


task = Task(
    name="refund",
    instructions="A customer wants refunds for orders 41 and 42. Follow the shop's policy.",
    environment=Environment(name="shop", apps=[Shop()]),
    resources=[Resource.from_bytes("policy.txt", b"Refund an order only if it was lost.")],
    verifiers=[DeterministicVerifier(name="refunds", check=only_the_lost_order)],
)
