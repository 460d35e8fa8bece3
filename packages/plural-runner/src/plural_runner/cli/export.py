import codecs
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from plural.cli import example, shown_json
from plural.protocol.text import counted
from plural_runner.cli import complete
from plural_runner.cli.places import check_output, find_job
from plural_runner.cli.terminal import say

if TYPE_CHECKING:
    from plural_runner.results.export import Exported
    from plural_runner.results.folder import JobFolder

_BY_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".xml": "junit", ".md": "markdown"}


@click.command(
    epilog=example(
        "plural job export latest --output results.csv",
        "plural job export latest --format atif --output episodes",
    )
)
@complete.job_argument
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "jsonl", "atif", "junit", "markdown"]),
    help="By default, what the output's name ends in; on stdout, csv.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    help="A file, instead of stdout. For atif, a folder or a .jsonl file.",
)
def export(reference: str, kind: str | None, output: Path | None) -> None:
    """Export a Job's Trials, its observed episodes (atif), or a report.

    csv and jsonl hold answer keys and evidence, so keep them from vendors.
    """
    folder = find_job(reference)
    kind = kind or (_BY_SUFFIX.get(output.suffix.lower()) if output else "csv")
    if kind is None:
        raise click.UsageError(f"Give --format, or an output that ends in {', '.join(_BY_SUFFIX)}.")
    if output is None:
        sys.stdout.buffer.writelines(_content(folder, kind))
        return None
    if kind == "atif" and output.suffix.lower() != ".jsonl":
        return _write_episodes(folder, output)
    check_output(output, "--output")
    content = _content(folder, kind)
    with output.open("wb") as file:
        # Without the mark, Excel takes the file for the local code page.
        file.write(codecs.BOM_UTF8 if kind == "csv" else b"")
        file.writelines(content)
    say(f"Wrote {output}.", err=True)


def _content(folder: "JobFolder", kind: str) -> Iterable[bytes]:
    from plural.protocol import codec, jsontext
    from plural_runner.results import junit, markdown, summary
    from plural_runner.results.export import csv_lines

    if kind in ("junit", "markdown"):
        return [(junit.render if kind == "junit" else markdown.render)(summary.read(folder))]
    if kind == "csv":
        return csv_lines(_trials(folder))
    if kind == "atif":
        lines = (codec.encode(trial.trajectory()) for trial in _episodes(folder))
    else:
        lines = (jsontext.dumps(trial.to_json()) for trial in _trials(folder))
    return (shown_json(line) + b"\n" for line in lines)


def _write_episodes(folder: "JobFolder", output: Path) -> None:
    from plural.protocol import codec

    check_output(output / "trial.json", "--output")
    written = 0
    for trial in _episodes(folder):
        name = Path(trial.record.trial.trial_id).name
        (output / f"{name}.json").write_bytes(codec.encode(trial.trajectory()) + b"\n")
        written += 1
    say(f"Wrote {counted(written, 'episode')} to {output}.", err=True)


def _trials(folder: "JobFolder") -> Iterator["Exported"]:
    from plural_runner.results.export import exported

    return exported(folder.job(), folder.tasks(), folder.records())


def _episodes(folder: "JobFolder") -> Iterator["Exported"]:
    return (trial for trial in _trials(folder) if trial.record.trial.episode_id)
