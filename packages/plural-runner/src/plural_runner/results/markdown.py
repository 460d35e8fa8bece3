"""A Job's results as Markdown, short enough for a CI step summary.

More people read a summary than may see the keys, so it holds nothing that a Verifier or an
agent wrote: no answer, evidence, metric or error text.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from plural.protocol.text import one_line
from plural_runner.results import wording
from plural_runner.results.gates import GateResult
from plural_runner.results.summary import JobResult
from plural_runner.results.tables import Table, size, tables

_MOST_TASKS = 20
# What starts markup within a line, GitHub's links, emoji and mathematics included.
_MARKUP = r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=[wW]{3})\."
# No backslash stops an address or a mention from being linked; a word joiner does.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8288;"})


def render(result: JobResult, gates: Sequence[GateResult] = ()) -> bytes:
    job = result.job
    blocks = [
        f"## {_text(job.name)}",
        f"Job {_text(job.job_id)}, {result.status}: {size(job)}.",
    ]
    if gates:
        blocks.append("\n".join(map(_gate, gates)))
    for table in (*tables(result, with_metrics=False), *_worse(gates), *_trouble(result)):
        blocks += _table(table)
    return "".join(f"{block}\n\n" for block in blocks).encode()


def _gate(gate: GateResult) -> str:
    verdict = "Passed" if gate.passed else "Failed"
    return f"- **{verdict}** {_text(gate.agent_name)}: {_text(gate.message, 1000)}"


def _worse(gates: Sequence[GateResult]) -> Iterator[Table]:
    for gate in gates:
        if gate.comparison and (worse := [f for f in gate.comparison.flipped if f.a < f.b]):
            more = len(worse) - _MOST_TASKS
            yield Table(
                f"Tasks on which {gate.agent_name} got worse",
                ["Task", ">Baseline", ">Now"],
                [[f.task, wording.score(f.b), wording.score(f.a)] for f in worse[:_MOST_TASKS]],
                f"And {more:,} more, which plural compare lists." if more > 0 else "",
            )


def _trouble(result: JobResult) -> Iterator[Table]:
    trials = result.trials
    kinds = {
        "Problems": Counter((t.agent, str(t.status)) for t in trials if t.status != "completed"),
        "Integrity findings (they never change a score)": Counter(
            (trial.agent, finding.code) for trial in trials for finding in trial.integrity
        ),
    }
    for title, counts in kinds.items():
        if counts:
            rows = [[*key, f"{count:,}"] for key, count in sorted(counts.items())]
            yield Table(title, ["Agent", "Kind", ">Count"], rows)


def _table(table: Table) -> list[str]:
    lines = [
        [_text(title.removeprefix(">")) for title in table.header],
        ["---:" if title.startswith(">") else "---" for title in table.header],
        *([_text(cell) for cell in row] for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return list(filter(None, [table.title and f"### {_text(table.title)}", grid, table.note]))


def _text(text: str, width: int = 200) -> str:
    return re.sub(_MARKUP, r"\\\g<0>", one_line(text, width)).translate(_ENTITIES)
