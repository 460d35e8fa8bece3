"""What Tab offers. It loads no project, since a key press must be quick and run nobody's code."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import click

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _offering(find: Callable[[Path], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        from plural_runner.definitions.root import project_root

        names = dict.fromkeys(find(project_root()))
        # The shell puts a name on the command line unquoted.
        return [n for n in names if n.startswith(typed) and re.fullmatch(r"\w[\w.-]*", n)]

    return complete


def _defined(root: Path, *kinds: str) -> Iterable[str]:
    from plural_runner.project.names import folder_names, spelled_names

    for kind in kinds:
        yield from folder_names(root, kind)
        if kind in ("task", "benchmark"):
            yield from spelled_names(root, kind)


def _jobs(root: Path) -> list[str]:
    ids = sorted((file.parent.name for file in root.glob(".plural/jobs/*/job.json")), reverse=True)
    return ["latest", *ids] if ids else []


def _stored_secrets(root: Path) -> list[str]:
    from plural.protocol.errors import InputError
    from plural_runner.project.secrets import Secrets

    try:
        return Secrets(root).names()
    except (InputError, OSError):
        return []


def _signing_secrets(root: Path) -> list[str]:
    from plural.protocol.identity import default_secret_name

    return [*_stored_secrets(root), *map(default_secret_name, _defined(root, "agent"))]


stored_secrets = _offering(_stored_secrets)
secrets = _offering(_signing_secrets)
agents = _offering(lambda root: _defined(root, "agent"))
tasks = _offering(lambda root: _defined(root, "task"))
benchmarks = _offering(lambda root: _defined(root, "benchmark"))
exams = _offering(lambda root: _defined(root, "benchmark", "task"))
environments = _offering(lambda root: _defined(root, "environment"))
jobs = _offering(_jobs)
agents_and_jobs = _offering(lambda root: [*_defined(root, "agent"), *_jobs(root)])

job_argument = click.argument("reference", metavar="JOB", shell_complete=jobs)
