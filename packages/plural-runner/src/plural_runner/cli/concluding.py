"""How a command that ran Trials ends: the results on stdout, and the exit code."""

from typing import TYPE_CHECKING, NoReturn

import click

from plural.cli import EXIT_UNSCORED, echo_json

if TYPE_CHECKING:
    from plural_runner.results.summary import JobResult


def show(result: "JobResult", as_json: bool) -> None:
    from plural_runner.cli.results import print_result

    if as_json:
        echo_json(result.to_json())
    else:
        print_result(result)


def conclude(result: "JobResult", as_json: bool) -> NoReturn:
    show(result, as_json)
    raise click.exceptions.Exit(0 if result.fully_scored else EXIT_UNSCORED)
