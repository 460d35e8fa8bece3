"""The answer-only workload as a project folder, for `plural run`."""

import json

from tests.benchmarks.workloads.common import questions
from tests.support.processes import plural, write_files

BENCHMARK = """\
name: answers
cases: {file: cases.jsonl, instructions: question, expected: answer, verifiers: [exact]}
"""


def write(folder, url, count):
    write_files(
        folder,
        {
            "project.yaml": "name: answers\n",
            "benchmarks/answers/benchmark.yaml": BENCHMARK,
            "agents/echo/agent.yaml": f"external: {{url: '{url}', signing_key: VENDOR_KEY}}\n",
        },
    )
    # Line by line, since a child's peak memory starts from what this process holds.
    with (folder / "benchmarks/answers/cases.jsonl").open("w") as cases:
        for question, answer in questions(count):
            print(json.dumps({"question": question, "answer": answer}), file=cases)


def check(folder, count):
    (job,) = json.loads(plural("job", "list", "--json", cwd=folder).stdout)
    (aggregate,) = job["aggregates"]
    assert (aggregate["count"], aggregate["mean_floor"]) == (count, 1), aggregate
