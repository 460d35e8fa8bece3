"""Compare two sheets Task by Task. A Task pairs only with one of the same hash."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from attrs import frozen

from plural_runner.results import formulas, wording
from plural_runner.results.formulas import Interval
from plural_runner.results.records import AgentRecord
from plural_runner.results.sheets import Scores, Sheet, estimate, floor

Method = Literal["mcnemar", "sign_flip", "shuffle"]
METHOD_NAMES: dict[Method, str] = {
    "mcnemar": "exact McNemar test",
    "sign_flip": "sign-flip test",
    "shuffle": "sign-flip and shuffle tests",
}
# How many Tasks had each pair of outcomes.
Pairs = Counter[tuple[Scores, Scores]]


@frozen(kw_only=True)
class Side:
    """Over the paired Tasks. `unpaired` counts those that the other side lacks or has changed."""

    agent_name: str
    version: str
    revision: str
    jobs: list[str]
    coverage: float
    mean_floor: float
    unpaired: int


@frozen
class Flip:
    task: str
    a: float
    b: float


@frozen(kw_only=True)
class Comparison:
    """`difference` is A's mean less B's, with unscored Trials as 0. `p` is two-sided."""

    a: Side
    b: Side
    tasks: int
    difference: float
    interval: Interval
    p: float
    method: Method
    significant: bool
    a_better: int
    b_better: int
    flipped: list[Flip]

    @property
    def verdict(self) -> str:
        test = f"{wording.p_value(self.p)}, {METHOD_NAMES[self.method]}"
        if not self.significant:
            return f"These Tasks can't tell the two apart ({test})."
        letter, ahead = ("A", self.a) if self.difference > 0 else ("B", self.b)
        return f"{letter}, {ahead.agent_name} {ahead.version}, scores higher ({test})."


@frozen
class Contender:
    """One side's outcome on each of a list of Tasks. It is empty for a Task that the side lacks."""

    agent: AgentRecord
    jobs: list[str]
    outcomes: Sequence[Scores]


def compare(a: Sheet, b: Sheet) -> Comparison | None:
    """Return None if the two have no Task in common."""
    names = {task: side.names[task] for side in (a, b) for task in side.marks}

    def contender(sheet: Sheet) -> Contender:
        outcomes = [sheet.scores.get(task, ()) for task in names]
        return Contender(sheet.agent, [job.job_id for job in sheet.jobs], outcomes)

    return compare_lined_up(list(names.values()), contender(a), contender(b))


def compare_lined_up(tasks: Sequence[str], a: Contender, b: Contender) -> Comparison | None:
    rows = list(zip(a.outcomes, b.outcomes, strict=True))
    every = Counter(rows)
    pairs = Counter({pair: count for pair, count in every.items() if all(pair)})
    if not pairs:
        return None
    differences = _differences(pairs)
    p, method = significance(pairs)
    floors = {pair: (floor(pair[0]), floor(pair[1])) for pair in pairs}
    moved = {pair: both for pair, both in floors.items() if _difference(*both)}
    flipped = [
        Flip(task, *both) for task, both in zip(tasks, map(moved.get, rows), strict=True) if both
    ]
    return Comparison(
        a=_side(a, every, 0),
        b=_side(b, every, 1),
        tasks=pairs.total(),
        difference=formulas.mean(differences),
        interval=formulas.difference_interval(differences),
        p=p,
        method=method,
        significant=p < formulas.SIGNIFICANT,
        a_better=sum(count for value, count in differences.items() if value > 0),
        b_better=sum(count for value, count in differences.items() if value < 0),
        flipped=sorted(flipped, key=lambda flip: -abs(flip.a - flip.b)),
    )


def significance(pairs: Pairs) -> tuple[float, Method]:
    differences = _differences(pairs)
    p = formulas.sign_flip_p(differences)
    # A mean of few attempts less a mean of many is lopsided even for one and the same agent, so
    # flipping signs alone would find differences that aren't there.
    if any(len(ours) != len(theirs) for ours, theirs in pairs):
        tasks = ((_floored(ours), _floored(theirs), n) for (ours, theirs), n in pairs.items())
        return max(p, formulas.shuffle_p(tasks)), "shuffle"
    return p, "mcnemar" if differences.keys() <= {-1, 0, 1} else "sign_flip"


def _floored(scores: Scores) -> list[float]:
    return [score or 0 for score in scores]


def _differences(pairs: Pairs) -> dict[float, int]:
    differences: dict[float, int] = {}
    for (ours, theirs), tasks in pairs.items():
        value = _difference(floor(ours), floor(theirs))
        differences[value] = differences.get(value, 0) + tasks
    return differences


def _difference(a: float, b: float) -> float:
    """Rounded, so that 2/3 - 1/3 is the size of 1/3 - 0."""
    return round(a - b, 12)


def _side(contender: Contender, every: Pairs, place: int) -> Side:
    paired: Counter[Scores] = Counter()
    for pair, tasks in every.items():
        if all(pair):
            paired[pair[place]] += tasks
    result, agent = estimate(paired), contender.agent
    return Side(
        agent_name=agent.name,
        version=agent.version,
        revision=agent.revision,
        jobs=contender.jobs,
        coverage=result.coverage,
        mean_floor=result.mean_floor,
        unpaired=sum(tasks for pair, tasks in every.items() if pair[place]) - result.tasks,
    )
