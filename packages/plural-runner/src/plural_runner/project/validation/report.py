from collections.abc import Collection
from typing import Literal

from attrs import Factory, define

# An `error` stops a Job from starting, a `failure` would make its scores wrong, a `warning` might.
Level = Literal["error", "failure", "warning"]
LEVELS: tuple[Level, ...] = ("error", "failure", "warning")


@define
class Problem:
    level: Level
    code: str
    message: str
    tasks: list[str] = Factory(list)


class Report:
    """Tasks that share a problem are listed under it once."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self._problems: dict[tuple[Level, str], Problem] = {}

    def add(self, level: Level, code: str, message: str, task: str | None = None) -> None:
        problem = self._problems.setdefault((level, message), Problem(level, code, message))
        if task:
            problem.tasks.append(task)

    def allow(self, codes: Collection[str]) -> None:
        for problem in self._problems.values():
            if problem.code in codes:
                problem.level = "warning"

    @property
    def problems(self) -> list[Problem]:
        return sorted(self._problems.values(), key=lambda problem: LEVELS.index(problem.level))
