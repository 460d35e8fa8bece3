"""What may happen in one episode, and what its Trial is worth. Callers supply the time.

    open ──(App terminated, or turns used up)──▶ done
      └──────────────────┬────────────────────────┘
                         ▼
                       ended     by a finish, the clock, or a fault on the team's side

Actions need `open`. Files, the trace and the finish work until `ended`.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any, Literal

from plural.protocol import atif
from plural.protocol.messages import Finish
from plural.protocol.text import one_line, suggest
from plural_runner.definitions.environment import Limits
from plural_runner.definitions.verifier import ObservedAction
from plural_runner.results.records import Status

Ending = Literal["answered", "gave_up", "expired", "fault"]

UNREACHABLE = (
    "The service took the episode, but no request from it has ever reached this Job. A firewall "
    "may be in the way: check --listen and --public-url, or use --transport channel."
)


class RefusalError(Exception):
    """The agent gets this *status* and the message. It costs no turn."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def dead_token() -> RefusalError:
    return RefusalError(401, "The token is wrong, or its episode has ended.")


class EpisodeRules:
    def __init__(self, limits: Limits, offered: Collection[str], now: float) -> None:
        self.limits, self.offered, self.started = limits, offered, now
        self.closes_at = now + limits.max_seconds
        self.done = False
        self.ending: Ending | None = None
        self.ended = now
        # Why the agent gave up, or what failed.
        self.reason = ""
        # Set if the agent's model, which the team provides, was out of reach.
        self.outage: str | None = None
        self.answer: Any = None
        self.actions: list[ObservedAction] = []
        self.turned_away: Counter[str] | None = None
        self.trace: atif.Trajectory | None = None

    def is_live(self, now: float) -> bool:
        return self.ending is None and now < self.closes_at

    def admit_action(self, now: float) -> None:
        if not self.is_live(now):
            raise dead_token()
        if self.done:
            raise RefusalError(409, "The episode is done and takes no more actions. Finish it.")

    def turn_away(self, name: str) -> None:
        """Remember a call that was refused outright, since an honest trace will show it."""
        if name in self.offered:
            self.turned_away = self.turned_away or Counter()
            self.turned_away[name] += 1

    def unknown_action(self, name: str) -> dict[str, str]:
        return {
            "error": f'There is no action "{one_line(name, 64)}". {suggest(name, self.offered)}'
        }

    def record(self, action: ObservedAction, terminated: bool, now: float) -> None:
        self.actions.append(action)
        if terminated or len(self.actions) >= self.limits.max_turns:
            self.mark_done(now)

    def mark_done(self, now: float) -> None:
        self.done = True
        self.closes_at = min(self.closes_at, now + self.limits.grace_seconds)

    def take_trace(self, trace: atif.Trajectory) -> bool:
        """Say whether *trace* is now the episode's. A late in-progress one is dropped quietly."""
        if self.ending:
            raise dead_token()
        if self.trace is not None and trace != self.trace:
            held, new = self.trace.facts(), trace.facts()
            if not held.in_progress:
                raise RefusalError(409, "The final trace has arrived, and can't be replaced.")
            if new.in_progress and new.sequence < held.sequence:
                return False
        self.trace = trace
        return True

    def finish(self, finish: Finish, now: float) -> None:
        if self.ending:
            raise dead_token()
        self.answer = finish.response
        self.end("answered" if finish.error is None else "gave_up", now, finish.error or "")

    def cut_off(self, reason: str, now: float) -> None:
        """The way to the agent is gone. What was already done still counts."""
        self.end("expired" if self.done else "fault", now, reason)

    def end(self, ending: Ending, now: float, reason: str = "") -> None:
        if self.ending is None:
            self.ending, self.ended, self.reason = ending, now, reason

    def outcome(
        self, *, could_call_back: bool, had_to_call_back: bool
    ) -> tuple[Status, str | None]:
        """The team's own fault is never a vendor's zero, so it gives `error` and no score."""
        if self.ending == "fault":
            return "error", self.reason
        if self.outage and self.ending != "answered":
            return "error", f"The agent gave no answer after an outage. {self.outage}"
        if self.done or self.ending == "answered":
            return "completed", None
        if had_to_call_back and not could_call_back:
            return "error", UNREACHABLE
        if self.ending == "gave_up":
            return "agent_failure", f"The agent gave up: {one_line(self.reason, 1000)}"
        missed = f"The agent missed the deadline of {self.limits.max_seconds:g} s."
        if sum(action.seconds for action in self.actions) > self.limits.max_seconds / 2:
            missed += " The Apps took over half of that time: consider raising max_seconds."
        return "agent_failure", missed
