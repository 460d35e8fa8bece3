"""The Tasks: count the doors on each drawing. No vendor ever sees this file."""

from plural import (
    App,
    Benchmark,
    DeterministicVerifier,
    Environment,
    ObservedEpisode,
    Resource,
    State,
    Task,
    VerifierOutput,
    action,
)

DOORS = {"A-101": 2, "A-102": 5, "A-103": 5, "A-104": 4, "A-105": 6, "A-201": 12}


class Tally(State):
    doors: int | None = None


class Schedule(App[Tally]):
    @action
    def submit(self, doors: int) -> str:
        """Enter the number of doors. A double door counts as one."""
        self.state.doors = doors
        return "entered"

    def terminated(self) -> bool:
        return self.state.doors is not None


def right_count(episode: ObservedEpisode) -> VerifierOutput:
    counted = episode.state["doors"]
    evidence = f"The drawing has {episode.expected} doors; the agent counted {counted}."
    return VerifierOutput(score=float(counted == episode.expected), evidence=evidence)


drawings = Environment(name="drawings", apps=[Schedule()])
verifier = DeterministicVerifier(name="right-count", check=right_count)

tasks = [
    Task(
        name=f"doors-{sheet.lower()}",
        instructions=f"How many doors does sheet {sheet} show? Submit the number.",
        environment=drawings,
        resources=[Resource.from_file(f"drawings/{sheet}.svg")],
        expected=doors,
        verifiers=[verifier],
    )
    for sheet, doors in DOORS.items()
]
benchmark = Benchmark(name="doors", tasks=tasks)
