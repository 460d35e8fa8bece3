"""Sign scorecards, and keep the key. `plural scorecard verify` is in the protocol package."""

import time
from pathlib import Path

import click

from plural.cli import echo_json, example, json_option
from plural.protocol.errors import InputError
from plural_runner.cli import complete
from plural_runner.cli.places import check_output, find_job, project_secrets
from plural_runner.cli.terminal import say, warn


def _private_key() -> str:
    from plural.protocol.scorecard import KEY_VARIABLE

    if private := project_secrets().get(KEY_VARIABLE):
        return private
    raise InputError(
        f"Scorecards are signed with the secret {KEY_VARIABLE}, which isn't set.\n"
        "Export your team's key, or make its first with: plural scorecard keygen"
    )


@click.command(epilog=example("plural scorecard keygen > scorecard.pub"))
def keygen() -> None:
    """Make the team's signing key, store it as a secret, and print its public half."""
    from plural.protocol.scorecard import KEY_VARIABLE, new_key, public_key

    if project_secrets().get(KEY_VARIABLE):
        raise InputError(
            f"{KEY_VARIABLE} is already set. Print its public half with: plural scorecard key\n"
            f"To replace it, first unset it and run: plural secret remove {KEY_VARIABLE}"
        )
    project_secrets().set(KEY_VARIABLE, private := new_key())
    click.echo(public_key(private))
    say(
        f"Stored {KEY_VARIABLE}. Publish the public key where readers of scorecards can trust it.\n"
        "For a backup or for CI, print the private key with: plural scorecard key --private",
        err=True,
    )


@click.command(
    epilog=example(
        "plural scorecard key",
        "plural scorecard key --private | gh secret set PLURAL_SCORECARD_KEY",
    )
)
@click.option("--private", is_flag=True, help="Print the private key instead, to copy to CI.")
@json_option
def key(private: bool, as_json: bool) -> None:
    """Print the public key that this team's scorecards verify with."""
    from plural.protocol.scorecard import public_key

    secret = _private_key()
    public = public_key(secret)
    name, value = ("private_key", secret.strip()) if private else ("public_key", public)
    if as_json:
        return echo_json({name: value})
    click.echo(value)


@click.command(
    "scorecard", epilog=example("plural job scorecard latest --agent acme --output acme.json")
)
@complete.job_argument
@click.option(
    "--agent",
    metavar="NAME",
    required=True,
    shell_complete=complete.agents,
    help="Whose results to sign.",
)
@click.option("--output", "-o", type=click.Path(path_type=Path), help="A file, instead of stdout.")
def write_scorecard(reference: str, agent: str, output: Path | None) -> None:
    """Sign one Agent's totals, for its vendor to show.

    It holds no answer key, evidence, Task or rival. Check it with: plural scorecard verify
    """
    from plural.protocol.scorecard import public_key, sign
    from plural_runner.results import summary
    from plural_runner.results.history import agent_sheet
    from plural_runner.results.records import timestamp
    from plural_runner.results.scorecard import scorecard_of

    result = summary.read(find_job(reference))
    if result.status == "running":
        raise InputError(f"Job {result.job_id} is still running. Let it end first.")
    card = scorecard_of(agent_sheet(result.sheets(), agent), issued_at=timestamp(time.time()))
    signed = sign(card, private := _private_key())
    if min(card.results.share_run, card.results.coverage) < 1:
        warn("Only a part of the Benchmark was run and scored, and the scorecard says so.")
    if output is None:
        return click.echo(signed, nl=False)
    check_output(output, "--output")
    output.write_bytes(signed)
    check = f"plural scorecard verify {output} --key {public_key(private)}"
    say(f"Wrote {output}. Anyone can check it with:\n  {check}", err=True)
