"""The fields of each YAML file in a project, but for Agents and judges."""

from typing import Any, Literal

from attrs import Factory, frozen

from plural_runner.definitions.environment import Limits, Runtime
from plural_runner.project.cases.columns import Columns


@frozen(kw_only=True)
class _Described:
    name: str | None = None
    description: str | None = None


@frozen(kw_only=True)
class ProjectFile(_Described):
    pass


@frozen(kw_only=True)
class EnvironmentFile(_Described):
    python: str | list[str] | None = None
    runtime: Runtime | None = None
    limits: Limits | None = None


@frozen(kw_only=True)
class VerifierFile(_Described):
    kind: Literal["deterministic"] = "deterministic"
    check: str
    weight: float = 1


@frozen(kw_only=True)
class ReferenceFields:
    actions: list[Any] = Factory(list)
    answer: Any = None


@frozen(kw_only=True)
class TaskFile(_Described):
    instructions: str = "instruction.md"
    environment: str | None = None
    verifiers: Any
    info: dict[str, Any] | None = None
    expected: Any = None
    initial_state: dict[str, Any] | None = None
    tags: str | list[str] | None = None
    reference: Any = None


@frozen(kw_only=True)
class BenchmarkFile(_Described):
    tasks: str | list[str] | None = None
    cases: Columns | None = None
