"""What the `list` commands show. None of it is an answer key."""

from pathlib import Path
from typing import Any

from plural_runner.definitions import builtin
from plural_runner.definitions.app import app_name
from plural_runner.definitions.environment import BARE, Environment
from plural_runner.definitions.task import Benchmark, Task
from plural_runner.definitions.verifier import DeterministicVerifier, Verifier
from plural_runner.project.loader import Project
from plural_runner.project.problems import Problems

_BUILT_IN = {check: kind for kind, check in builtin.CHECKS.items()}


def describe_all(root: Path, kind: str) -> tuple[list[dict[str, Any]], Problems]:
    """Return a row for each definition that loads, and the faults of the others."""
    problems = Problems()
    project = Project(root, tolerated=problems)
    found: list[Any]
    if kind == "task":
        found = problems.each(project.task, project.task_names())
    elif kind == "benchmark":
        found = problems.each(project.benchmark, project.benchmark_names())
    elif kind == "environment":
        found = problems.each(project.environment, project.environment_names())
        found += [t.environment for t in project.python_tasks() if t.environment is not BARE]
    else:
        found = problems.each(project.verifiers.load, project.verifiers.names)
        found += [verifier for task in project.python_tasks() for verifier in task.verifiers]
        found += [builtin.by_name(k) for k in builtin.CHECKS if k not in project.verifiers.names]
    rows = problems.each(_describe, dict.fromkeys(found))
    return list({repr(row): row for row in rows}.values()), problems


def _describe(value: Task | Benchmark | Environment | Verifier) -> dict[str, Any]:
    match value:
        case Task():
            return {
                "name": value.name,
                "environment": value.environment.name,
                "verifiers": [verifier.name for verifier in value.verifiers],
                "files": len(value.resources),
                "tags": list(value.tags),
            }
        case Benchmark():
            return {"name": value.name, "tasks": len(value.tasks), "description": value.description}
        case Environment():
            return {
                "name": value.name,
                "runtime": value.runtime.provider,
                "apps": [app_name(app) for app in value.apps],
                "actions": [action.name for action in value.actions],
                "description": value.description,
            }
    kind = "judge"
    if isinstance(value, DeterministicVerifier):
        kind = _BUILT_IN.get(type(value.check), "deterministic")
    return {"name": value.name, "kind": kind, "weight": value.weight}
