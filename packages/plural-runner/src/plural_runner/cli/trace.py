"""`plural trace`: the production traces on the hub."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from plural.cli import echo_json, example, json_option, shown_json
from plural.protocol.text import counted, one_line
from plural_runner.cli.places import check_output
from plural_runner.cli.terminal import say, table, warn
from plural_runner.results.wording import NOTHING

if TYPE_CHECKING:
    from plural_runner.hub.client import Client

T = TypeVar("T")

_agent_option = click.option("--agent", metavar="NAME", help="Only this Agent's.")
_FILTERS = (
    _agent_option,
    click.option(
        "--status",
        type=click.Choice(["in_progress", "completed", "failed"]),
        help="Only those in this state.",
    ),
    click.option("--search", "q", metavar="WORDS", help="Only those that hold all these words."),
    click.option("--tag", metavar="NAME[=VALUE]", multiple=True, help="Only those with this tag."),
    click.option("--version", help="Only this release's."),
    click.option("--since", metavar="WHEN", help="An age such as 12h or 7d, a date, or a time."),
    click.option("--until", metavar="WHEN", help="The same, for the end of the period."),
)


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


def _query(**given: Any) -> dict[str, str | list[str]]:
    return {name: list(v) if isinstance(v, tuple) else v for name, v in given.items() if v}


def _ask(work: Callable[["Client"], Awaitable[T]]) -> T:
    import asyncio

    from plural_runner.hub.client import Client

    async def connected() -> T:
        async with Client() as client:
            return await work(client)

    return asyncio.run(connected())


@click.group()
def trace() -> None:
    """Read, export and prune the production traces on the hub at PLURAL_API_URL.

    TRACE is an id, or the start of one. `show` also takes "latest".
    """


@trace.command("list", epilog=example("plural trace list --agent support-bot --status failed"))
@_filters
@click.option(
    "--limit", type=click.IntRange(1), default=50, show_default=True, help="List at most this many."
)
@json_option
def list_traces(limit: int, as_json: bool, **filters: Any) -> None:
    """List traces, the last to arrive first."""
    from plural_runner.hub import exporting

    query = _query(**filters)

    async def fetch(client: "Client") -> list[Any]:
        return [each async for page in exporting.briefs(client, query, limit) for each in page]

    found = _ask(fetch)
    if as_json:
        return echo_json(found)
    if not found:
        advice = "No traces yet. See where a service sends its own with: plural external check"
        return say("No trace matches." if query else advice)
    table(
        ["Trace", "Agent", "Version", "Status", "Started", ">Steps", "Input"],
        (
            [
                *(each[field] for field in ("trace_id", "agent", "version", "status")),
                each["started_at"][:19] + "Z",
                each["steps"],
                one_line(each["input"], 60) or NOTHING,
            ]
            for each in found
        ),
    )


@trace.command(epilog=example("plural trace show 619aa508", "plural trace show latest"))
@click.argument("reference", metavar="TRACE")
@_agent_option
@click.option("--full", is_flag=True, help="Don't shorten long values.")
@json_option
def show(reference: str, agent: str | None, full: bool, as_json: bool) -> None:
    """Show a trace as a conversation, or with --json as the ATIF that was sent."""
    from plural.protocol import atif
    from plural_runner.cli.trial_text import print_line, print_steps
    from plural_runner.hub import exporting

    async def fetch(client: "Client") -> Any:
        if reference == "latest":
            async for page in exporting.briefs(client, _query(agent=agent), 1):
                for last in page:
                    return await exporting.document(client, last["trace_id"], last["agent"])
        return await exporting.document(client, reference, agent or "")

    document = _ask(fetch)
    if as_json:
        return echo_json(document)
    found = atif.read(document)
    facts = found.facts()
    say(f"Trace {one_line(found.trajectory_id or found.session_id or '')}", bold=True)
    fields = {
        "Agent": f"{found.agent.name} {found.agent.version}",
        "Status": facts.status.replace("_", " "),
        "Started": facts.started_at,
        "Tags": facts.tags,
        "Metadata": facts.metadata,
        "Dropped": facts.dropped_steps and counted(facts.dropped_steps, "step"),
    }
    for label, value in fields.items():
        if value:
            print_line(label, value, full=full)
    say()
    print_steps(found, full=full)


@trace.command(
    epilog=example(
        "plural trace export --since 7d > traces.jsonl",
        "plural trace export --cases --search refund --output benchmarks/refunds/cases.jsonl",
    )
)
@click.argument("references", metavar="[TRACE]...", nargs=-1)
@_filters
@click.option("--limit", type=click.IntRange(1), help="Write at most this many.  [default: all]")
@click.option("--cases", is_flag=True, help="Write a Benchmark's cases file in place of ATIF.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file, instead of stdout.",
)
@click.option("--force", is_flag=True, help="Replace an existing file.")
def export(
    references: tuple[str, ...],
    limit: int | None,
    cases: bool,
    output: Path | None,
    force: bool,
    **filters: Any,
) -> None:
    """Write the traces that you name, or all that match, as JSON Lines."""
    import shutil
    import sys
    import tempfile

    from plural_runner.hub import exporting

    query = _query(**filters)
    if misplaced := next((each for each in references if each.endswith(".jsonl")), None):
        raise click.UsageError(f"To write to a file, say: --output {misplaced}")
    if references and (limit or query.keys() - {"agent"}):
        raise click.UsageError("Name traces, or choose them with filters, but not both.")
    if output and output.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise click.UsageError(f"This writes JSON Lines. Name the file {output.stem}.jsonl.")
    if output and output.exists() and not force:
        raise click.UsageError(f"{output} exists. Choose another name, or add --force.")

    def write(stream: BinaryIO) -> int:
        def put(line: bytes) -> None:
            stream.write(shown_json(line))

        chosen = exporting.Choice(references, query, limit)
        return _ask(lambda client: exporting.export(client, chosen, put, warn, as_cases=cases))

    if output:
        check_output(output, "--output")
        # An export that fails halfway leaves no file that could pass for the whole.
        with tempfile.TemporaryFile() as draft:
            count = write(draft)
            draft.seek(0)
            with output.open("wb") as file:
                shutil.copyfileobj(draft, file)
    else:
        count = write(sys.stdout.buffer)
    say(f"Exported {counted(count, 'case' if cases else 'trace')}.", err=True)
    if cases and count:
        name = output.name if output else "cases.jsonl"
        warn(
            '"expected" holds what the agent answered, right or wrong, and is empty where it '
            "failed.\nCorrect that column, then put this in a benchmark.yaml:"
        )
        columns = "name: name, instructions: instructions, expected: expected, tags: tags"
        say(f"  cases: {{file: {name}, {columns}, verifiers: [exact]}}", err=True)


@trace.command(epilog=example("plural trace prune --older-than 90d"))
@click.option(
    "--older-than", metavar="WHEN", required=True, help="An age such as 90d, a date, or a time."
)
@_agent_option
@click.option("--dry-run", is_flag=True, help="Count them, and delete nothing.")
@json_option
def prune(older_than: str, agent: str | None, dry_run: bool, as_json: bool) -> None:
    """Delete old traces for good. It takes an owner key."""
    from plural.protocol.hub import TRACES_PATH

    if agent is not None and not agent.strip():
        raise click.UsageError("--agent is empty. Leave it out to prune every Agent's traces.")
    query = _query(until=older_than, agent=agent, dry_run="yes" * dry_run)
    done = _ask(lambda client: client.call("DELETE", TRACES_PATH, None, query))
    if as_json:
        return echo_json(done)
    say(f"{'Would delete' if dry_run else 'Deleted'} {counted(done['traces'], 'trace')}.")
