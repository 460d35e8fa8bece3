from pathlib import Path

import click

from plural.cli import example
from plural_runner.cli.terminal import say


@click.group()
def project() -> None:
    """Start a project."""


@project.command(epilog=example("plural project init", "plural project init takeoff-evals"))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Mark FOLDER, or this one, as a project's root."""
    from plural_runner.project.scaffold import create_project

    say(f"Wrote {create_project(folder)}. Next, from that folder:")
    say("  plural task init NAME    (or write Tasks in tasks.py)")
    say("  plural agent init NAME --external URL")
