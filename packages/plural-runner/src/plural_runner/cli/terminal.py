"""Print text that may come from an agent, so that a terminal shows it and obeys none of it."""

from collections.abc import Iterable, Sequence

import click

from plural.protocol.text import one_line, printable


def say(
    text: str = "", *, bold: bool = False, colour: str | None = None, err: bool = False
) -> None:
    click.secho(printable(text), bold=bold or None, fg=colour, err=err)


def warn(text: str) -> None:
    say(text, colour="yellow", err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False) -> None:
    """Align the columns. A heading that starts with > is a column of numbers."""
    titles = [title.removeprefix(">") for title in header]
    lines = [titles, *([one_line(str(cell), 120) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if title.startswith(">") else str.ljust for title in header]
    aligned = [
        "  ".join(
            [pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)]
        ).rstrip()
        for line in lines
    ]
    click.secho(aligned[0], bold=True, err=err)
    if aligned[1:]:
        click.echo("\n".join(aligned[1:]), err=err)
