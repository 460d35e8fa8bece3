"""What a Job's page and its report say above the list of Trials. No I/O."""

from collections import Counter
from typing import Any, Literal

from attrs import frozen

from plural.protocol.text import one_line
from plural_runner.results.aggregate import Aggregate
from plural_runner.results.records import JobRecord, Trial

Status = Literal["running", "completed", "interrupted", "recording", "out_of_touch"]

_PROBLEMS = 5


@frozen
class Problem:
    agent: str
    status: str
    error: str
    count: int


@frozen
class FindingCount:
    agent: str
    code: str
    count: int


@frozen(kw_only=True)
class Summary:
    ended: int
    aggregates: list[Aggregate]
    tags: list[str]
    findings: list[FindingCount]
    problems: list[Problem]


@frozen(kw_only=True)
class Overview:
    record: JobRecord
    status: Status
    ended: int
    # A `Summary` as plain values. A hub has none until every Task has arrived.
    summary: Any


def summarize(results: list[Aggregate], ended: list[Trial]) -> Summary:
    findings = Counter(
        (trial.agent, code) for trial in ended for code in {each.code for each in trial.integrity}
    )
    causes = Counter((trial.agent, trial.status, trial.error) for trial in ended if trial.error)
    return Summary(
        ended=len(ended),
        aggregates=results,
        tags=list(results[0].by_tag),
        findings=[FindingCount(*which, count) for which, count in sorted(findings.items())],
        problems=[
            Problem(agent, status, one_line(error, 400), count)
            for (agent, status, error), count in causes.most_common(_PROBLEMS)
        ],
    )
