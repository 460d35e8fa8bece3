"""The one `plural` command: what both halves share, merged with the commands of each.

A half registers a click group under the entry point group `plural.commands`. Its modules import
nothing heavy until a command runs, which keeps `--help` quick.
"""

import atexit
import gc
import re
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

import click

from plural._halves import install_hint
from plural.protocol.errors import InputError, PluralError
from plural.protocol.text import counted, one_line, printable, suggest

if TYPE_CHECKING:
    from plural.protocol.scorecard import Scorecard

EXIT_CHECK_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_UNSCORED = 3
EXIT_INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_json(value: object) -> None:
    """Print *value* as JSON that a terminal will only show."""
    from plural.protocol import jsontext

    click.echo(shown_json(jsontext.dumps(value, indent=True)))


def shown_json(data: bytes) -> bytes:
    """Escape the characters that JSON allows and a terminal would obey."""
    if data.isascii() and b"\x7f" not in data:
        return data
    obeyed = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(obeyed, lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()


def example(*lines: str) -> str:
    """Format command lines as the `epilog` of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="plural-protocol", prog_name="plural")
def plural() -> None:
    """Score AI agents that run as someone else's web service."""


@plural.group()
def agent() -> None:
    """Set up the Agents that Jobs score."""


@agent.command(epilog=example("plural agent key"))
def key() -> None:
    """Print a new signing key, for the Job and the service to share."""
    from plural.protocol.signing import new_key

    click.echo(new_key())


@plural.group()
def protocol() -> None:
    """Describe the wire protocol, for a service in another language."""


@protocol.command(epilog=example("plural protocol schema > schemas.json"))
@click.argument("name", required=False)
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def schema(name: str | None) -> None:
    """Print the JSON Schema of the message NAME, or of them all by name."""
    from plural.protocol.schemas import json_schemas

    schemas = json_schemas()
    if name is not None and name not in schemas:
        raise InputError(f'There is no schema "{one_line(name)}". {suggest(name, schemas)}')
    echo_json(schemas if name is None else schemas[name])


@plural.group()
def scorecard() -> None:
    """Signed results that a vendor can show to others."""


@scorecard.command(epilog=example("plural scorecard verify acme.json --key buyer.pub"))
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--key",
    "public",
    metavar="PUBLIC_KEY",
    required=True,
    help="The key that the team published, or a file that holds it.",
)
@json_option
def verify(file: Path, public: str, as_json: bool) -> None:
    """Check who signed a scorecard and that it is unchanged, and show it.

    Exits with 0 if it is genuine, 1 if it isn't, and 2 if the file or the key can't be read.
    """
    from plural.protocol import codec
    from plural.protocol import scorecard as cards

    if Path(public).is_file():
        public = Path(public).read_text(encoding="utf-8-sig", errors="replace")
    with file.open("rb") as stream:
        data = stream.read(cards.MOST_BYTES + 1)
    try:
        card = cards.verify(data, public, place=str(file))
    except cards.NotGenuineError as error:
        if as_json:
            echo_json({"genuine": False, "error": str(error)})
        click.echo(f"Not genuine: {printable(str(error))}", err=True)
        raise click.exceptions.Exit(EXIT_CHECK_FAILED) from None
    if as_json:
        return echo_json({"genuine": True, "scorecard": codec.unstructure(card)})
    click.echo("Genuine: signed with this key, and unchanged since.\n")
    for label, text in _scorecard_lines(card).items():
        click.echo(f"{label:<10} {one_line(text, 400)}")


def _scorecard_lines(card: "Scorecard") -> dict[str, str]:
    agent, exam, results = card.agent, card.benchmark, card.results
    trials = results.tasks * results.attempts
    scored, (low, high) = round(results.coverage * trials), results.interval
    part = "all" if results.tasks == exam.tasks else f"only {results.tasks:,} of"
    rescored = f", a rescore of {card.rescored_from}" if card.rescored_from else ""
    return {
        "Agent": f"{agent.name} {agent.version} ({agent.model}), revision {agent.revision}",
        "Benchmark": f"{exam.name}, hash {exam.hash}",
        "Run": f"{part} {counted(exam.tasks, 'Task')}, {counted(results.attempts, 'attempt')} each",
        "Scored": f"{scored:,} of {counted(trials, 'Trial')}"
        + ("; the rest count as 0" if scored < trials else ""),
        "Score": f"{results.mean_floor:.3f} (95% interval {low:.3f} to {high:.3f})",
        "Job": f"{card.job_id} of {card.ran_at[:10]}{rescored}",
        "Issued": card.issued_at[:10],
    }


def merge(into: click.Group, other: click.Group) -> None:
    """Add the commands of *other*, joining groups of the same name."""
    for name, command in other.commands.items():
        existing = into.commands.get(name)
        if isinstance(existing, click.Group) and isinstance(command, click.Group):
            merge(existing, command)
        else:
            into.add_command(command, name)


def _fill_in_help(group: click.Group) -> list[str]:
    """Have *group* list its commands uncut, with the first example of each. Return those."""
    examples = []
    for _, command in sorted(group.commands.items()):
        command.short_help = command.get_short_help_str(limit=200)
        if isinstance(command, click.Group):
            examples += _fill_in_help(command)
        elif command.epilog:
            examples.append(command.epilog.splitlines()[2].strip())
    group.epilog = example(*examples)
    return examples


def assemble() -> str:
    """Give `plural` the commands of each installed half. Return advice on any that is missing."""
    halves = entry_points(group="plural.commands")
    for half in halves:
        merge(plural, half.load())
    featured = ("plural agent key", "plural demo", "plural external try", "plural run")
    plural.epilog = example(*(x for x in _fill_in_help(plural) if x.startswith(featured)))
    missing = [extra for extra in ("runner", "external") if extra not in halves.names]
    hint = "\n".join(f"plural-{x} isn't installed. {install_hint(x)}" for x in missing)
    if hint:
        plural.epilog = f"{plural.epilog}\n\n\b\n{hint}"
    return hint


def main() -> None:
    # Python's last search for cycles would take up to a tenth of a second, and free nothing of use.
    atexit.register(gc.freeze)
    hint = assemble()
    try:
        sys.exit(plural.main(prog_name="plural", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        if hint and error.format_message().startswith("No such command"):
            click.echo(hint, err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
    except PluralError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        click.echo(f"Error: {printable(place + (error.strerror or str(error)))}.", err=True)
        sys.exit(EXIT_BAD_INPUT)
