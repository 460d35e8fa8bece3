"""A Task whose App runs the agent's shell commands, each Trial's in a sandbox of its own."""

import subprocess
import tempfile
from pathlib import Path

from plural import (
    ActionError,
    App,
    DeterministicVerifier,
    Environment,
    ObservedEpisode,
    Resource,
    Runtime,
    State,
    Task,
    VerifierOutput,
    action,
)

COMMAND_SECONDS = 20
SHOWN_BYTES = 10_000


class Handed(State):
    report: str | None = None


class Shell(App[Handed]):
    """A shell in a private folder."""

    @action
    def run(self, command: str) -> dict[str, int | str]:
        """Run a shell command. Files stay from one command to the next."""
        if "\0" in command or len(command.encode()) > 100_000:
            raise ActionError("A command is text of up to 100,000 bytes.")
        # A file, not a pipe: a command may print without end, or leave a child holding it open.
        with tempfile.TemporaryFile() as output:
            try:
                done = subprocess.run(
                    command, shell=True, stdout=output, stderr=output, timeout=COMMAND_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise ActionError(f"The command took over {COMMAND_SECONDS} s.") from None
            except OSError as error:
                raise ActionError(f"The command can't start: {error.strerror}.") from None
            output.seek(0)
            shown = output.read(SHOWN_BYTES).decode(errors="replace")
        return {"exit_code": done.returncode, "output": shown}

    @action
    def hand_in(self, path: str) -> str:
        """Hand in a file as the report. This ends the episode."""
        if not Path(path).is_file():
            raise ActionError(f"{path} isn't a file.")
        with Path(path).open(errors="replace") as file:
            self.state.report = file.read(SHOWN_BYTES)
        return "handed in"

    def terminated(self) -> bool:
        return self.state.report is not None


# This stays outside the sandbox, though it is in the same file: the App never refers to it.
FAILING_PATHS = ["/checkout", "/search"]


def names_the_failing_paths(episode: ObservedEpisode) -> VerifierOutput:
    found = (episode.state["report"] or "").split()
    return VerifierOutput(score=float(found == FAILING_PATHS), evidence=found)


LOG = """\
GET /home 200
GET /search 500
POST /checkout 502
GET /about 404
GET /search 503
"""

task = Task(
    name="failing-paths",
    instructions=(
        "task-resources/access.log has one request on each line. Write each path that got a 5xx "
        "status to a file, once, one on each line, in alphabetical order. Hand that file in."
    ),
    environment=Environment(name="shell", apps=[Shell()], runtime=Runtime.sandbox(memory_mb=512)),
    resources=[Resource.from_text("access.log", LOG)],
    verifiers=[DeterministicVerifier(name="paths", check=names_the_failing_paths)],
)
