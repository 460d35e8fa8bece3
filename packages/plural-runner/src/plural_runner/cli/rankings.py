"""Leaderboards and comparisons, as the terminal shows them."""

from collections.abc import Mapping, Sequence

from plural.protocol.text import counted
from plural_runner.cli.terminal import say, table
from plural_runner.results import wording
from plural_runner.results.comparison import Comparison, Side
from plural_runner.results.leaderboard import Standing
from plural_runner.results.records import JobRecord
from plural_runner.results.wording import NOTHING, percent, score

_FLIPS_EACH_WAY = 10


def print_leaderboard(
    name: str,
    jobs: Sequence[JobRecord],
    standings: Sequence[Standing],
    other_exams: Mapping[str, Sequence[JobRecord]],
) -> None:
    size, exam = counted(jobs[0].exam_size, "Task"), jobs[0].exam_hash[:12]
    say(f"{name} ({size}): exam {exam}, {counted(len(jobs), 'Job')}\n", bold=True)
    header = [">Rank", "Agent", "Version", "Revision", "Kind", ">Score", "95% interval"]
    header += [">Coverage", ">Jobs", ">Median", "Against the next"]
    table(header, map(_row, standings))
    if any(each.rank is None for each in standings):
        say(
            "\nA rank needs a score for the whole exam. Run the rest, or finish a Job with: "
            "plural job resume JOB"
        )
    if other_exams:
        say("\nLeft out, since the Tasks, keys or code differ. See one with --exam HASH:")
    for other, ran in other_exams.items():
        say(f"  {other[:12]}  {counted(len(ran), 'Job')}, the last on {ran[0].created_at[:10]}")


def _row(each: Standing) -> list[object]:
    against = ""
    if each.p_vs_next is not None:
        verdict = "can't be told apart" if each.tied_with_next else "ahead"
        against = f"{verdict} ({wording.p_value(each.p_vs_next)})"
    return [
        each.rank or NOTHING,
        each.agent_name,
        each.version,
        each.revision,
        wording.kind(each.external),
        score(each.mean_score),
        wording.interval(each.interval),
        percent(each.coverage),
        len(each.jobs),
        wording.seconds(each.latency.median if each.latency else None),
        against,
    ]


def print_comparisons(comparisons: Sequence[Comparison], *, every: bool) -> None:
    for number, found in enumerate(comparisons):
        if number:
            say("\n")
        table(
            ["", "Agent", "Version", ">Score", ">Coverage", "From"],
            [_side("A", found.a), _side("B", found.b)],
        )
        tasks, interval = counted(found.tasks, "Task"), wording.interval(found.interval)
        say(f"\nA - B = {found.difference:+.3f} (95% interval {interval}), paired on {tasks}.")
        say(f"A is better on {found.a_better:,}, and B on {found.b_better:,}.")
        say(found.verdict, bold=True)
        if min(found.a.coverage, found.b.coverage) < 1:
            say("Unscored Trials count as 0.")
        if found.a.unpaired or found.b.unpaired:
            say(
                f"Left out, as changed or run on one side only: {counted(found.a.unpaired, 'Task')}"
                f" of A and {found.b.unpaired:,} of B."
            )
        _print_flips(found, None if every else _FLIPS_EACH_WAY)


def _side(letter: str, side: Side) -> list[str]:
    source = f"Job {side.jobs[0]}" if len(side.jobs) == 1 else counted(len(side.jobs), "Job")
    scores = [score(side.mean_floor), percent(side.coverage)]
    return [letter, side.agent_name, side.version, *scores, source]


def _print_flips(found: Comparison, most: int | None) -> None:
    shown = [flip for flip in found.flipped if flip.a > flip.b][:most]
    shown += [flip for flip in found.flipped if flip.a < flip.b][:most]
    if shown:
        say()
        table(["Task that flipped", ">A", ">B"], ([f.task, score(f.a), score(f.b)] for f in shown))
    if hidden := len(found.flipped) - len(shown):
        say(f"And {hidden:,} more, which --all lists.")
