import os
import sys

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli import complete
from plural_runner.cli.places import project_secrets
from plural_runner.cli.terminal import say, warn


@click.group()
def secret() -> None:
    """Keep this project's keys, encrypted. An exported variable beats a stored one."""


@secret.command(
    "set",
    epilog=example(
        "plural secret set TAKEOFF_SIGNING_KEY", "plural secret set TAKEOFF_SIGNING_KEY < key.txt"
    ),
    # Caught below, since click's own message would repeat a key given as an argument.
    context_settings={"allow_extra_args": True},
)
@click.argument("name", shell_complete=complete.secrets)
@click.pass_context
def set_secret(context: click.Context, name: str) -> None:
    """Store a secret. Its value comes from a hidden prompt, or from stdin."""
    import json

    from plural.protocol.identity import check_variable_name

    if context.args:
        raise click.UsageError("Give only the name: a value here stays in your shell's history.")
    check_variable_name(name, "NAME")
    if sys.stdin.isatty():
        value = click.prompt(f"Value of {name}", hide_input=True, err=True)
    else:
        piped = sys.stdin.buffer.read()
        value = piped.decode(json.detect_encoding(piped), errors="replace")
    project_secrets().set(name, value.strip())
    say(f"Stored {name}.")
    if os.environ.get(name) not in (None, "", value.strip()):
        warn(f"{name} is also exported with another value, which wins. Run: unset {name}")


@secret.command("list", epilog=example("plural secret list"))
@json_option
def list_secrets(as_json: bool) -> None:
    """List the names of the stored secrets."""
    names = project_secrets().names()
    if as_json:
        return echo_json(names)
    say("\n".join(names) or "No secrets yet. Add one with: plural secret set NAME")


@secret.command(epilog=example("plural secret remove TAKEOFF_SIGNING_KEY"))
@click.argument("name", shell_complete=complete.stored_secrets)
def remove(name: str) -> None:
    """Delete a stored secret."""
    project_secrets().remove(name)
    say(f"Removed {name}.")
