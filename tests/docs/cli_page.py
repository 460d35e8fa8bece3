"""Write docs/cli.md from the commands' own help: `python -m tests.docs.cli_page`."""

import inspect
import re
import textwrap

import click

from plural import cli
from tests.docs.pages import ROOT

PAGE = ROOT / "docs" / "cli.md"
# The page is written by hand down to this line.
MARK = "<!-- The rest is written by: python -m tests.docs.cli_page -->\n"
# First, since other commands share its options.
FIRST = "plural run"


def every_command():
    """Return each command and group by its full name."""
    cli.assemble()
    return dict(_walk("plural", cli.plural))


def _walk(name, command):
    yield name, command
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from _walk(f"{name} {word}", each)


def render():
    commands, described = every_command(), {}
    parts = [PAGE.read_text().partition(MARK)[0] + MARK.strip()]
    for name in sorted(list(commands)[1:], key=lambda name: name != FIRST):
        command = commands[name]
        parts.append(f"{'##' if name.count(' ') == 1 else '###'} `{name}`")
        prose = inspect.cleandoc(command.help).split("\n\n")
        if not isinstance(command, click.Group):
            prose[0] = f"`{_usage(name, command)}`: {prose[0]}"
        parts += [*map(_wrapped, prose), *_options(name, command, described)]
    return "\n\n".join(parts) + "\n"


def _usage(name, command):
    context = click.Context(command)
    arguments = [p.make_metavar(context) for p in command.params if isinstance(p, click.Argument)]
    takes_json = any(p.name == "as_json" for p in command.params)
    return " ".join([name, *arguments, *["[--json]"] * takes_json])


def _options(name, command, described):
    """Yield a table of the options, and a link for those that an earlier command has too."""
    rows = {
        option.opts[0]: _row(option, click.Context(command))
        for option in command.params
        if isinstance(option, click.Option) and not option.hidden and option.name != "as_json"
    }
    shared = {}
    for flag, row in rows.items():
        shared.setdefault(described.setdefault(row, name), []).append(flag)
    links = {first: flags for first, flags in shared.items() if first != name and len(flags) > 1}
    if own := [row for row in rows.values() if described[row] not in links]:
        yield "\n".join(["| Option | Effect |", "| --- | --- |", *own])
    for first, flags in links.items():
        listed = ", ".join(f"`{flag}`" for flag in flags)
        yield _wrapped(f"As for [`{first}`](#{first.replace(' ', '-')}): {listed}.")


def _row(option, context):
    flags, effect = option.get_help_record(context)
    flags = re.sub(r"(INTEGER|FLOAT) RANGE", "N", flags)
    # A number's range is left to --help.
    effect = re.sub(r"(; |\s*\[)[\d.<=]*x[<>=][^\]]*\]", lambda x: "]" * (x[1] == "; "), effect)
    effect = " ".join(effect.split())
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{flags}`", effect)) + " |"


def _wrapped(text):
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


if __name__ == "__main__":
    PAGE.write_text(render())
