"""Small Apps and Verifiers. Workers import this module, so it imports nothing heavy."""

from plural import ActionError, App, DeterministicVerifier, Environment, State, Task, action


class Tally(State):
    total: int = 0
    notes: list[str] = []


class Counter(App[Tally]):
    @action
    def add(self, by: int = 1) -> int:
        """Add to the total."""
        if by < 0:
            raise ActionError("Add a positive number.")
        self.state.total += by
        return self.state.total

    @action
    def note(self, text: str) -> str:
        print("noting", text)
        self.state.notes.append(text)
        return text

    @action
    def crash(self) -> None:
        raise RuntimeError("the App's private trouble")

    def terminated(self):
        return self.state.total >= 100


def total_is_expected(episode):
    return episode.state["total"] == episode.expected


def counting_task(name="count", *, expected=3, limits=None, app=None, **fields):
    environment = Environment(name="tally", apps=[app or Counter()], limits=limits or {})
    fields.setdefault("verifiers", [DeterministicVerifier(name="total", check=total_is_expected)])
    return Task(
        name=name, instructions="Count.", environment=environment, expected=expected, **fields
    )


def question(name="q", *, expected="42", limits=None, **fields):
    fields.setdefault("verifiers", ["exact"])
    environment = Environment(name="bare", limits=limits or {})
    return Task(
        name=name, instructions="Answer.", environment=environment, expected=expected, **fields
    )
