import shlex
import shutil
import sys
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
    # It may have been run by its path, from a virtual environment that isn't active.
    program = "plural" if shutil.which("plural") else shlex.quote(str(Path(sys.argv[0]).absolute()))
    say(f"To look closer: cd {shlex.quote(str(folder))} && {program} job show latest\n", err=True)
    conclude(result, as_json)
