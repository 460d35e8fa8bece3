"""Time the commands that have no peer, on a small input and a very large one. Linux only.

    python -m tests.benchmarks.commands [--small]

Each figure is one run of the whole process, with the peak memory of its largest part.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import environments
from tests.benchmarks.measuring import serving
from tests.benchmarks.rows import workload
from tests.support.processes import PLURAL, write_files


class Size(NamedTuple):
    trials: int
    steps: int
    file_bytes: int

    def __str__(self):
        return f"{self.trials:,} Trials, {self.steps:,} steps, {self.file_bytes // 10**6:,} MB"


SMALL, LARGE = Size(1_000, 10, 10**6), Size(100_000, 10_000, 10**9)

# In order: `latest` is the Job of the last `run`.
COMMANDS = [
    "run --task file --agent a --fail-under 1",
    "run --task file --agent a --fail-under 1 --transport channel",
    "run --task steps --agent a --fail-under 1",
    "trial show latest-1",
    "job report latest --output steps.html",
    "validate --benchmark sums",
    "task list",
    "run --benchmark sums --agent a --agent b --dry-run",
    "run --benchmark sums --agent a --agent b --transport channel",
    "job list",
    "trial show latest-500",
    "job show latest",
    "job show latest --json",
    "job show latest --fail-under 0.1 --junit junit.xml --markdown summary.md",
    "job export latest --output trials.csv",
    "job export latest --output trials.jsonl",
    "job export latest --format atif",
    "job report latest --output sums.html",
    "job scorecard latest --agent a",
    "leaderboard sums",
    "compare a b --benchmark sums",
    "job resume latest",
    "job rescore latest",
]


def write_project(folder, url, size):
    agent = f"external: {{url: '{url}', signing_key: VENDOR_KEY}}\n"
    write_files(
        folder,
        {
            "project.yaml": "name: commands\n",
            "agents/a/agent.yaml": agent,
            "agents/b/agent.yaml": agent,
            "benchmarks/sums/benchmark.yaml": "cases: {file: sums.csv, instructions: question, "
            "expected: answer, tags: group, verifiers: [number]}\n",
            "tasks/steps/task.yaml": f"expected: {size.steps}\nverifiers: [number]\n",
            "tasks/steps/instruction.md": f"Take steps: {size.steps}",
            "tasks/file/task.yaml": f"expected: {size.file_bytes}\nverifiers: [number]\n",
            "tasks/file/instruction.md": "How large is the file?",
            "tasks/file/resources/large": "",
        },
    )
    os.truncate(folder / "tasks/file/resources/large", size.file_bytes)
    dice = random.Random(1)
    with (folder / "benchmarks/sums/sums.csv").open("w") as cases:
        print("question,answer,group", file=cases)
        for number in range(size.trials // 2):
            a, b, padding = dice.randint(1, 9999), dice.randint(1, 9999), dice.randrange(30)
            print(f"Add{' please' * padding}: {a} {b},{a + b},g{number % 7}", file=cases)


def timed(command, folder):
    env = {**os.environ, "XDG_CONFIG_HOME": str(folder / "config")}
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(
            [PLURAL, *command.split()],
            cwd=folder,
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        errors.seek(0)
        assert child.returncode == 0, (command, errors.read().decode())
    return f"{seconds:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def measure(url, size):
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name), url, size)
        timed("scorecard keygen", folder)
        return [timed(command, folder) for command in COMMANDS]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="leave out the large input")
    sizes = [SMALL] if parser.parse_args().small else [SMALL, LARGE]
    environments.isolate()
    environments.compile_plural()
    with serving(workload("service", "anything")) as (url, _):
        columns = [measure(url, size) for size in sizes]
    rows = zip((f"`{command}`" for command in COMMANDS), *columns, strict=True)
    for cells in (["Command", *sizes], ["---"] * (len(sizes) + 1), *rows):
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
