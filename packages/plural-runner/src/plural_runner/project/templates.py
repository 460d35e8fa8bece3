"""The Python that `init` commands write. It runs as it is, alone or together."""

APP = '''\
from plural import ActionError, App, State, action


class Sheet(State):
    """What Verifiers read as episode.state. The agent never sees it."""

    answer: str | None = None


class Desk(App[Sheet]):
    """Each Trial gets its own copy, with a fresh State."""

    @action
    def submit(self, answer: str) -> str:
        """Hand in your answer."""
        if not answer.strip():
            raise ActionError("The answer is empty.")
        self.state.answer = answer
        return "recorded"

    def terminated(self) -> bool:
        return self.state.answer is not None
'''

CHECK = '''\
from plural import ObservedEpisode, VerifierOutput


def check(episode: ObservedEpisode) -> VerifierOutput:
    """Return a score from 0 to 1. The episode has answer, expected, state, actions and task."""
    answer = episode.state.get("answer") or episode.answer
    right = answer is not None and str(answer).strip() == str(episode.expected)
    return VerifierOutput(score=float(right), evidence=f"The agent answered {answer!r}.")
'''
