from pathlib import Path

import click

from plural.cli import example, json_option
from plural_runner.cli.concluding import conclude
from plural_runner.cli.running import watched
from plural_runner.cli.terminal import say


@click.command(epilog=example("plural demo"))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="plural-demo")
@json_option
def demo(folder: Path, as_json: bool) -> None:
    """Score two small vendors at counting doors on drawings. Needs no API key.

    Writes a project into FOLDER, starts the vendors' services, and runs an ordinary Job.
    """
    with watched() as progress:
        from plural_runner.demo.run import run_demo

        result = run_demo(folder, progress)
    say(f"To look closer: cd {folder} && plural job show latest\n", err=True)
    conclude(result, as_json)
