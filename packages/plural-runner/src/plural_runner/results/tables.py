"""The tables of a Job's results, as cells that the terminal and Markdown both lay out.

A heading that starts with > is a column of numbers.
"""

from collections.abc import Iterator, Sequence

from attrs import frozen

from plural.protocol.text import counted
from plural_runner.results import wording
from plural_runner.results.aggregate import Aggregate
from plural_runner.results.records import GatewayUsage, JobRecord
from plural_runner.results.summary import JobResult
from plural_runner.results.wording import NOTHING, score

_MOST_ROWS = 30
_MOST_KS = 8


@frozen
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def size(job: JobRecord) -> str:
    part = f"{job.task_count:,} of " if job.task_count < job.exam_size else ""
    attempts = f", {job.attempts} attempts" if job.attempts > 1 else ""
    return f"{part}{counted(job.exam_size, 'Task')}{attempts}"


def tables(result: JobResult, *, with_metrics: bool = True) -> Iterator[Table]:
    """Yield the scores, and then each table that this Job has anything for."""
    agents = result.aggregates
    yield _scores(result)
    if result.job.attempts > 1:
        yield _pass_rates(agents, result.job.attempts)
    if tags := list(agents[0].by_tag):
        rows = [
            [tag, f"{agents[0].by_tag[tag].tasks:,}"]
            + [score(each.by_tag[tag].mean_floor) for each in agents]
            for tag in tags
        ]
        title = "By tag" if result.fully_scored else "By tag, with unscored Trials as 0"
        yield _by_agent(title, ["Tag", ">Tasks"], agents, rows)
    if with_metrics and (metrics := sorted({name for each in agents for name in each.metrics})):
        rows = [[name, *(_metric(each.metrics.get(name)) for each in agents)] for name in metrics]
        yield _by_agent("Verifier metrics", ["Mean of"], agents, rows)
    if any(each.latency or each.self_reported for each in agents):
        yield _spending(agents)
    if metered := [_metered(each.agent_name, each.gateway) for each in agents if each.gateway]:
        header = ["Agent", ">Calls", ">Tokens in", ">Tokens out", ">Cost"]
        yield Table("Model use that the gateway observed", header, metered)


def _scores(result: JobResult) -> Table:
    header = [">Rank", "Agent", "Model", "Version", "Kind", ">Score", "95% interval"]
    rows = [
        [
            str(each.rank or NOTHING),
            each.agent_name,
            each.model,
            each.version,
            wording.kind(each.external),
            score(each.mean_score),
            wording.interval(each.interval),
            score(each.mean_floor),
            wording.percent(each.coverage),
            f"{each.count:,}",
        ]
        for each in result.aggregates
    ]
    note = "An Agent with unscored Trials has no rank. Floor counts those Trials as 0."
    header += [">Floor", ">Coverage", ">Trials"]
    return Table("", header, rows, "" if result.fully_scored else note)


def _pass_rates(agents: list[Aggregate], attempts: int) -> Table:
    ks = [str(k) for k in (*range(1, min(attempts, _MOST_KS)), attempts)]
    rows = [[f"pass@{k}", *(score(each.pass_at_k[k]) for each in agents)] for k in ks]
    rows += [[f"pass^{k}", *(score(each.pass_hat_k[k]) for each in agents)] for k in ks]
    return _by_agent("Chance that any (@) or all (^) of k attempts pass", ["Rate"], agents, rows)


def _by_agent(
    title: str, header: list[str], agents: list[Aggregate], rows: list[list[str]]
) -> Table:
    more = len(rows) - _MOST_ROWS
    note = f"And {more:,} more, which --json lists." if more > 0 else ""
    return Table(title, header + [f">{x.agent_name}" for x in agents], rows[:_MOST_ROWS], note)


def _metric(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.{3 if abs(value) < 1000 else 0}f}"


def _metered(agent: str, usage: GatewayUsage) -> list[str]:
    about = "about " if usage.estimated_calls else ""
    tokens = [f"{about}{count:,}" for count in (usage.prompt_tokens, usage.completion_tokens)]
    return [agent, f"{usage.calls:,}", *tokens, wording.dollars(usage.cost_usd)]


def _spending(agents: list[Aggregate]) -> Table:
    header = ["Agent", ">Median", ">95th percentile"]
    rows = [
        [
            each.agent_name,
            wording.seconds(each.latency.median if each.latency else None),
            wording.seconds(each.latency.p95 if each.latency else None),
        ]
        for each in agents
    ]
    if not any(each.self_reported for each in agents):
        return Table("Latency", header, rows)
    header += [">Tokens in", ">Tokens out", ">Cost", ">Trials reporting"]
    for row, each in zip(rows, agents, strict=True):
        if usage := each.self_reported:
            tokens = (usage.prompt_tokens, usage.completion_tokens)
            row += [NOTHING if count is None else f"{count:,}" for count in tokens]
            row += [wording.dollars(usage.cost_usd), f"{usage.trials:,}"]
        else:
            row += [NOTHING, NOTHING, NOTHING, "0"]
    return Table("Latency, and self-reported tokens and cost", header, rows)
