"""Commands that write and check a project."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli import complete
from plural_runner.cli.terminal import say, table
from plural_runner.cli.validate import validate
from plural_runner.results.wording import NOTHING

commands = click.Group(commands=[validate])


@commands.group()
def task() -> None:
    """Write and list Tasks."""


@commands.group()
def env() -> None:
    """Write and list Environments."""


@commands.group()
def verifier() -> None:
    """Write and list Verifiers."""


@commands.group()
def benchmark() -> None:
    """Write and list Benchmarks."""


_environment_option = click.option(
    "--environment",
    "--env",
    metavar="NAME",
    shell_complete=complete.environments,
    help="One from environments/.  [default: no Apps]",
)


@task.command(
    "init",
    epilog=example(
        "plural task init first",
        'plural task init capital --instructions "Name the capital of Peru." --expected Lima',
    ),
)
@click.argument("name")
@click.option("--instructions", metavar="TEXT", help="What the agent is asked.")
@click.option("--expected", metavar="TEXT", help="The answer key.")
@_environment_option
@click.option(
    "--verifier",
    "verifiers",
    metavar="NAME",
    multiple=True,
    help="A built-in, or one from verifiers/. Repeatable.  "
    "[default: the Environment's NAME-state, else exact]",
)
def init_task(name: str, **fields: Any) -> None:
    """Write tasks/NAME/. Files for the agent go in its resources/ folder."""
    from plural_runner.project.scaffold import create_task

    _wrote(create_task(_root(), name, **fields), f"plural run --task {name} --agent AGENT")


@env.command("init", epilog=example("plural env init drawings"))
@click.argument("name")
def init_environment(name: str) -> None:
    """Write environments/NAME/, with a small App, and verifiers/NAME-state/ to score it."""
    from plural_runner.project.scaffold import create_environment

    _wrote(create_environment(_root(), name), f"plural task init TASK --environment {name}")


@verifier.command("init", epilog=example("plural verifier init doors"))
@click.argument("name")
def init_verifier(name: str) -> None:
    """Write verifiers/NAME/, with a check in Python."""
    from plural_runner.project.scaffold import create_verifier

    _wrote(create_verifier(_root(), name), f"plural task init TASK --verifier {name}")


@benchmark.command(
    "init",
    epilog=example(
        "plural benchmark init doors --cases doors.xlsx",
        "plural benchmark init maths --cases test.jsonl --instructions question \\",
        "  --expected answer --verifier number",
        "plural benchmark init all --task '*'",
    ),
)
@click.argument("benchmark_name", metavar="NAME")
@click.option(
    "--cases",
    "file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="CSV, TSV, xlsx, JSON, JSON Lines or YAML. It is read where it is, at each run.",
)
@click.option("--instructions", metavar="COLUMN", help="What the agent is asked.")
@click.option("--template", metavar="TEXT", help="Instructions with {column} slots.")
@click.option("--expected", metavar="COLUMN", multiple=True, help="The answer key. Repeatable.")
@click.option(
    "--verifier",
    "verifiers",
    metavar="NAME",
    multiple=True,
    help="A built-in, or one from verifiers/. Repeatable.",
)
@click.option("--name", metavar="COLUMN", help="Each Task's name.  [default: NAME-1, NAME-2, …]")
@click.option("--info", metavar="COLUMN", multiple=True, help="Sent to the agent. Repeatable.")
@click.option("--files", metavar="COLUMN", multiple=True, help="Paths of files for the agent.")
@click.option("--tags", metavar="COLUMN", multiple=True, help="Tags to break results down by.")
@click.option("--reference", metavar="COLUMN", help="An answer that must pass.")
@_environment_option
@click.option("--sheet", metavar="NAME", help="Which sheet of a workbook.")
@click.option("--encoding", metavar="NAME", help="Such as cp1252.  [default: UTF-8]")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="How to read 1,234.")
@click.option(
    "--task",
    "tasks",
    metavar="PATTERN",
    multiple=True,
    shell_complete=complete.tasks,
    help="Tasks to include. Repeatable.",
)
def init_benchmark(
    benchmark_name: str, file: Path | None, tasks: Sequence[str], **columns: Any
) -> None:
    """Write benchmarks/NAME/benchmark.yaml, for a file of cases or for the project's Tasks.

    Columns with usual names, such as question and answer, are found without being named, and the
    Verifier is chosen to fit the keys. Only the columns that it prints are used.
    """
    from plural_runner.project.scaffold import create_benchmark

    if not file and any(columns.values()):
        raise click.UsageError("Those options describe a file of cases. Give it with --cases.")
    (written,) = create_benchmark(_root(), benchmark_name, tasks, file, columns)
    say(written.read_text(encoding="utf-8"))
    _wrote([written], "plural validate", f"plural run --benchmark {benchmark_name} --agent AGENT")


def _list_command(group: click.Group, kind: str, summary: str) -> None:
    @group.command("list", help=summary, epilog=example(f"plural {group.name} list"))
    @json_option
    def list_definitions(as_json: bool) -> None:
        from plural_runner.project.listing import describe_all

        rows, problems = describe_all(_root(), kind)
        if as_json:
            echo_json(rows)
        elif rows:
            table([key.title() for key in rows[0]], ([*map(_cell, r.values())] for r in rows))
        elif not problems.found:
            say(f"No {kind.title()}s yet. Add one with: plural {group.name} init NAME")
        problems.raise_any()


_list_command(task, "task", "List this project's Tasks, but for those made from cases.")
_list_command(env, "environment", "List this project's Environments.")
_list_command(verifier, "verifier", "List this project's Verifiers, and the built-in ones.")
_list_command(benchmark, "benchmark", "List this project's Benchmarks.")


def _cell(value: Any) -> str:
    return (", ".join(value) if isinstance(value, list) else str(value)) or NOTHING


def _root() -> Path:
    from plural_runner.definitions.root import project_root

    return project_root()


def _wrote(files: Sequence[Path], *next_steps: str) -> None:
    names = ", ".join(str(file.relative_to(_root())) for file in files)
    say(f"Wrote {' and '.join(names.rsplit(', ', 1))}. Next:")
    for step in next_steps:
        say(f"  {step}")
