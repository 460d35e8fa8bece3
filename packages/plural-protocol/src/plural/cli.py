"""The one `plural` command: what both halves share, merged with the commands of each.

A half registers a click group under the entry point group `plural.commands`. Its modules import
nothing heavy until a command runs, which keeps `--help` quick.
"""

import sys
from importlib.metadata import entry_points

import click

from plural._halves import install_hint
from plural.protocol.errors import PluralError
from plural.protocol.text import printable

EXIT_CHECK_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_UNSCORED = 3
EXIT_INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_json(value: object) -> None:
    """Print *value* as JSON that a terminal will only show."""
    from plural.protocol import jsontext

    text = jsontext.dumps(value, indent=True).decode()
    if not text.isascii() or "\x7f" in text:
        import re

        text = re.sub(
            "[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda c: f"\\u{ord(c[0]):04x}", text
        )
    click.echo(text.encode())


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


def merge(into: click.Group, other: click.Group) -> None:
    """Add the commands of *other*, joining groups of the same name."""
    for name, command in other.commands.items():
        existing = into.commands.get(name)
        if isinstance(existing, click.Group) and isinstance(command, click.Group):
            merge(existing, command)
        else:
            into.add_command(command, name)


def main() -> None:
    halves = entry_points(group="plural.commands")
    for half in halves:
        merge(plural, half.load())
    missing = [extra for extra in ("runner", "external") if extra not in halves.names]
    hint = "\n\n".join(f"plural-{x} isn't installed. {install_hint(x)}" for x in missing)
    plural.epilog = hint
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
