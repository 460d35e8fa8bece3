"""A leaderboard's scores by Task and Agent revision, in a form that is quick to load. No I/O."""

from collections.abc import Sequence
from typing import Any, Self

from attrs import asdict, frozen

from plural.protocol import jsontext
from plural_runner.results.aggregate import Totals
from plural_runner.results.comparison import Comparison, Contender, compare_lined_up
from plural_runner.results.records import AgentRecord
from plural_runner.results.sheets import Scores, Sheet, floor


@frozen(kw_only=True)
class Column:
    """One revision. `cells` and `runs` hold, for each Task, a place in `outcomes` and in `jobs`."""

    agent: dict[str, Any]
    # The first, which is empty, is for Tasks that this revision never ran.
    outcomes: list[Scores]
    cells: list[int]
    jobs: list[str]
    runs: list[int]


@frozen
class Cell:
    # The mean over the attempts, with unscored ones as 0. None if none has a score.
    score: float | None
    attempts: int
    unscored: int
    # The last Job in which this revision took on the Task.
    job_id: str


@frozen
class Grid:
    """The columns follow the standings. Tasks on which they differ most come first."""

    tasks: list[str]
    columns: list[Column]

    @classmethod
    def of(cls, standings: Sequence[Totals], pooled: Sequence[Sheet], runs: list[Sheet]) -> Self:
        by_revision = {(sheet.agent.name, sheet.agent.revision): sheet for sheet in pooled}
        sheets = [by_revision[each.agent_name, each.revision] for each in standings]
        names = {task: name for sheet in sheets for task, name in sheet.names.items()}

        def interest(task: str) -> tuple[float, float]:
            scores = [sheet.floors[task] for sheet in sheets if task in sheet.floors]
            return min(scores) - max(scores), max(scores)

        order = sorted(names, key=interest)
        return cls([names[task] for task in order], [_column(s, order, runs) for s in sheets])

    @classmethod
    def loads(cls, data: bytes) -> Self:
        fields = jsontext.loads(data)
        return cls(fields["tasks"], [Column(**column) for column in fields["columns"]])

    def dumps(self) -> bytes:
        columns = [asdict(column, recurse=False) for column in self.columns]
        return jsontext.dumps({"tasks": self.tasks, "columns": columns})

    def rows(self, offset: int, limit: int) -> list[tuple[str, list[Cell | None]]]:
        return [
            (self.tasks[row], [_cell(column, row) for column in self.columns])
            for row in range(offset, min(offset + limit, len(self.tasks)))
        ]

    def cells(self, tasks: list[str], places: Sequence[int]) -> list[tuple[str, list[Cell | None]]]:
        wanted = set(tasks)
        rows = {task: row for row, task in enumerate(self.tasks) if task in wanted}
        return [
            (task, [_cell(self.columns[each], rows[task]) for each in places]) for task in tasks
        ]

    def compare(self, a: int, b: int) -> Comparison | None:
        return compare_lined_up(
            self.tasks, _contender(self.columns[a]), _contender(self.columns[b])
        )


def _column(sheet: Sheet, order: list[str], runs: list[Sheet]) -> Column:
    outcomes = {scores: place for place, scores in enumerate([(), *sheet.outcomes])}
    revision = (sheet.agent.name, sheet.agent.revision)
    own = [run for run in runs if (run.agent.name, run.agent.revision) == revision]
    last_run = {task: place for place, run in enumerate(own) for task in run.marks}
    return Column(
        agent=asdict(sheet.agent),
        outcomes=list(outcomes),
        cells=[outcomes[sheet.scores.get(task, ())] for task in order],
        jobs=[run.jobs[0].job_id for run in own],
        runs=[last_run.get(task, 0) for task in order],
    )


def _cell(column: Column, row: int) -> Cell | None:
    if not (scores := column.outcomes[column.cells[row]]):
        return None
    unscored = scores.count(None)
    score = floor(scores) if unscored < len(scores) else None
    return Cell(score, len(scores), unscored, column.jobs[column.runs[row]])


def _contender(column: Column) -> Contender:
    outcomes = [tuple(scores) for scores in column.outcomes]
    by_task = list(map(outcomes.__getitem__, column.cells))
    return Contender(AgentRecord(**column.agent), column.jobs, by_task)
