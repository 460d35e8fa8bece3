"""Apps and Verifiers, apart from the Jobs so that workers import no more than a user's would."""

from plural import App, State, action


class Count(State):
    count: int = 0


class Counter(App[Count]):
    @action
    def add(self, by: int) -> int:
        """Add to the count, and return it."""
        self.state.count += by
        return self.state.count


def counted(episode):
    return float(episode.state["count"] == episode.expected)


class Database(State):
    flights: dict
    reservations: dict
    users: dict


class Airline(App[Database]):
    @action
    def get_reservation(self, reservation_id: str) -> dict:
        """Return a reservation."""
        return self.state.reservations[reservation_id]

    @action
    def get_user(self, user_id: str) -> dict:
        """Return a customer."""
        return self.state.users[user_id]

    @action
    def cancel(self, reservation_id: str) -> str:
        """Cancel a reservation."""
        self.state.reservations[reservation_id]["status"] = "cancelled"
        return "cancelled"


def cancelled_only_that_one(episode):
    reservations = episode.state["reservations"].items()
    cancelled = [key for key, each in reservations if each.get("status") == "cancelled"]
    return float(cancelled == [episode.expected])
