"""The door-counting Task, as a team would write it in `tasks.py`, and its drawing."""

DRAWING = b"%PDF-1.4\n%\xe2\xe3\n" + b" ".join(b"(D%02d)" % number for number in range(1, 13))

TASKS = '''
from plural import App, DeterministicVerifier, Environment, Resource, Runtime, State, Task
from plural import VerifierOutput, action

class Count(State):
    doors: int | None = None

class Takeoff(App[Count]):
    @action
    def submit(self, doors: int) -> str:
        """Hand in the count."""
        self.state.doors = doors
        return "noted"

    def terminated(self) -> bool:
        return self.state.doors is not None

def twelve(episode):
    return VerifierOutput(score=float(episode.state.get("doors") == 12))

task = Task(
    name="count-doors-a201",
    instructions="How many doors does A-201 show?",
    environment=Environment(name="drawings", apps=[Takeoff()], runtime=Runtime.local()),
    resources=[Resource.from_file("drawings/A-201.pdf")],
    verifiers=[DeterministicVerifier(name="doors", check=twelve)],
)
'''
