"""How a command with a Job's results ends: gates, stdout, report files and the exit code."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from plural.cli import EXIT_CHECK_FAILED, EXIT_UNSCORED, echo_json, json_option
from plural.protocol.errors import InputError
from plural_runner.cli import complete
from plural_runner.cli.places import check_output, find_job

if TYPE_CHECKING:
    from plural_runner.results.gates import Baseline, GateResult
    from plural_runner.results.records import TaskRecord
    from plural_runner.results.summary import JobResult

_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = [
    click.option(
        "--fail-under",
        type=float,
        metavar="SCORE",
        help="Exit with 1 if an Agent's mean, with unscored Trials as 0, is lower.",
    ),
    click.option(
        "--baseline",
        metavar="JOB",
        shell_complete=complete.jobs,
        help="Exit with 1 if an Agent is significantly worse than in this Job: an id or a folder.",
    ),
    click.option("--junit", type=_FILE, help="Write the results here as JUnit XML."),
    click.option("--markdown", type=_FILE, help="Write a summary here, such as CI's step summary."),
    json_option,
]


class Ending:
    """Made before the Job starts, so that a bad gate or path costs no Trial."""

    def __init__(
        self,
        as_json: bool,
        fail_under: float | None = None,
        baseline: str | None = None,
        junit: Path | None = None,
        markdown: Path | None = None,
    ) -> None:
        if fail_under is not None and not 0 <= fail_under <= 1:
            raise InputError("--fail-under must be a score from 0 to 1, such as 0.8 for 80%.")
        for option, path in (("--junit", junit), ("--markdown", markdown)):
            if path:
                check_output(path, option)
        if junit and markdown and junit.resolve() == markdown.resolve():
            raise InputError("--junit and --markdown name the same file. Give each its own.")
        self.as_json, self._junit, self._markdown = as_json, junit, markdown
        self._fail_under = fail_under
        self._baseline = None if baseline is None else _read_baseline(baseline)

    def expect(
        self,
        agents: Sequence[str],
        tasks: Callable[[], Sequence["TaskRecord"]],
        job_id: str | None = None,
    ) -> None:
        """Refuse a baseline that can't judge this Job. *tasks* is called only if there is one."""
        if self._baseline:
            if self._baseline.job_id == job_id:
                raise InputError(f"Job {job_id} can't be its own baseline. Name an earlier one.")
            self._baseline.check(agents, tasks())

    def show(self, result: "JobResult", *, trials: bool = False) -> list["GateResult"]:
        """Print and write everything, and exit if a gate failed."""
        from attrs import asdict

        from plural_runner.cli import results

        gates = self._judge(result)
        if self.as_json:
            echo_json({**result.to_json(), "gates": [asdict(gate) for gate in gates]})
        else:
            results.print_result(result)
            if trials:
                results.print_trials(result)
        # With --json, a build's log should still say why it failed.
        results.print_gates(gates, err=self.as_json)
        self._write_reports(result, gates)
        if not all(gate.passed for gate in gates):
            raise click.exceptions.Exit(EXIT_CHECK_FAILED)
        return gates

    def conclude(self, result: "JobResult") -> NoReturn:
        gated = self.show(result)
        raise click.exceptions.Exit(0 if gated or result.fully_scored else EXIT_UNSCORED)

    def _judge(self, result: "JobResult") -> list["GateResult"]:
        if self._fail_under is None and self._baseline is None:
            return []
        from plural_runner.results.gates import judge

        return judge(result.sheets(), fail_under=self._fail_under, baseline=self._baseline)

    def _write_reports(self, result: "JobResult", gates: list["GateResult"]) -> None:
        if self._junit:
            from plural_runner.results import junit

            self._junit.write_bytes(junit.render(result, gates))
        if self._markdown:
            from plural_runner.results import markdown

            # Other commands of the same step write to GitHub's file too.
            shared = self._markdown == Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))
            with self._markdown.open("ab" if shared else "wb") as file:
                file.write(markdown.render(result, gates))


def _read_baseline(reference: str) -> "Baseline":
    from plural_runner.results.gates import Baseline
    from plural_runner.results.history import read_sheets

    if not reference:
        raise InputError("--baseline is empty. Give it a Job's id or folder, or leave it out.")
    try:
        return Baseline(read_sheets(find_job(reference)))
    except InputError as error:
        raise InputError(f"--baseline: {error}") from None


def ending_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the gates, the reports and --json, which reach *command* as one `ending`."""

    @functools.wraps(command)
    def with_ending(**options: Any) -> None:
        names = ("as_json", "fail_under", "baseline", "junit", "markdown")
        command(ending=Ending(*map(options.pop, names)), **options)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), with_ending)


def conclude(result: "JobResult", as_json: bool) -> NoReturn:
    Ending(as_json).conclude(result)
