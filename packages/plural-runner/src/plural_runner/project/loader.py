"""Load a project's Tasks and Benchmarks, from Python and from folders, only as they are needed."""

import fnmatch
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from attrs import Factory, asdict, evolve, frozen

from plural.protocol import codec, yamlfile
from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import suggest
from plural_runner.definitions import builtin
from plural_runner.definitions.app import App
from plural_runner.definitions.environment import BARE, Environment, Limits, Runtime
from plural_runner.definitions.resource import Resource
from plural_runner.definitions.root import project_root
from plural_runner.definitions.task import Benchmark, Task
from plural_runner.definitions.verifier import DeterministicVerifier, Verifier
from plural_runner.project.cases.columns import Columns
from plural_runner.project.cases.tasks import Cases, read_table
from plural_runner.project.folders import (
    Definition,
    folder_names,
    import_python,
    their_code,
    unknown,
)

T = TypeVar("T", Task, Benchmark)

# What file managers leave in a folder.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep")


@frozen(kw_only=True)
class _EnvironmentFile:
    name: str | None = None
    description: str = ""
    python: str | list[str] | None = None
    runtime: Runtime = Runtime()
    limits: Limits = Limits()


@frozen(kw_only=True)
class _VerifierFile:
    name: str | None = None
    description: str = ""
    kind: Literal["deterministic"] = "deterministic"
    check: str
    weight: float = 1


@frozen(kw_only=True)
class _TaskFile:
    name: str | None = None
    instructions: str = "instruction.md"
    environment: str | None = None
    verifiers: str | list[str]
    info: dict[str, Any] | None = None
    expected: Any = None
    initial_state: dict[str, Any] | None = None
    tags: str | list[str] = Factory(list)


@frozen(kw_only=True)
class _BenchmarkFile:
    name: str | None = None
    description: str = ""
    tasks: str | list[str] = Factory(list)
    cases: Columns | None = None


def _listed(written: str | list[str] | None) -> list[str]:
    return [written] if isinstance(written, str) else written or []


class Project:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or project_root()).resolve()
        self._environments: dict[str, Environment] = {}
        self._verifiers: dict[str, Verifier] = {}

    def task_names(self) -> list[str]:
        return [*self._python_tasks, *self._task_folders]

    def benchmark_names(self) -> list[str]:
        return [*self._python_benchmarks, *folder_names(self.root, "benchmark")]

    def exam(self, kind: str, name: str) -> Task | Benchmark:
        return self.task(name) if kind == "task" else self.benchmark(name)

    def task(self, name: str) -> Task:
        if name in self._python_tasks:
            return self._python_tasks[name]
        if name not in self._task_folders:
            raise unknown("task", name, self.task_names(), self.root)
        definition = Definition(self.root, "task", name)
        fields = definition.structure(_TaskFile)
        environment = self.environment_for(definition, fields.environment, "environment")
        verifiers = self.verifiers_for(definition, _listed(fields.verifiers), "verifiers")
        instructions = _read_text(definition, fields.instructions)
        # `expected: 1.10` is a key of that exact spelling.
        spelled = getattr(fields.expected, "text", None)
        expected = yamlfile.plain(fields.expected)
        with definition.at():
            return Task(
                name=name,
                instructions=instructions,
                environment=environment,
                verifiers=verifiers,
                resources=_resources(definition.folder / "resources"),
                info=fields.info or {},
                expected=spelled if spelled not in (None, str(expected)) else expected,
                initial_state=yamlfile.plain(fields.initial_state or {}),
                tags=fields.tags,
            )

    def benchmark(self, name: str) -> Benchmark:
        if name in self._python_benchmarks:
            return self._python_benchmarks[name]
        if name not in self.benchmark_names():
            raise unknown("benchmark", name, self.benchmark_names(), self.root)
        definition = Definition(self.root, "benchmark", name)
        fields = definition.structure(_BenchmarkFile)
        tasks = [self.task(each) for each in self._matching(definition, _listed(fields.tasks))]
        if fields.cases:
            tasks += self._cases(definition, fields.cases)
        with definition.at():
            return Benchmark(name=name, description=fields.description, tasks=tasks)

    def _cases(self, definition: Definition, columns: Columns) -> list[Task]:
        environment = self.environment_for(definition, columns.environment, "cases", "environment")
        verifiers = self.verifiers_for(definition, _listed(columns.verifiers), "cases", "verifiers")
        file = definition.file(columns.file, "cases", "file")
        if columns.limits:
            with definition.at("cases", "limits"):
                limits = codec.structure(asdict(environment.limits) | columns.limits, Limits)
            environment = evolve(environment, limits=limits)
        try:
            cases = Cases(definition.name, columns, environment, verifiers)
            table = read_table(columns, file, definition.shown(file))
        except FieldError as error:
            raise definition.document.fault(("cases", *error.path), error.problem) from None
        tasks = cases.tasks(table)
        table.problems.raise_any()
        return tasks

    def _matching(self, definition: Definition, patterns: list[str]) -> list[str]:
        names = dict.fromkeys(self.task_names())
        found: dict[str, None] = {}
        for index, pattern in enumerate(patterns):
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                problem = f'"{pattern}" matches no Task. {suggest(pattern, names)}'
                raise definition.document.fault(("tasks", index), problem)
            found |= dict.fromkeys(matches)
        return list(found)

    def environment_for(self, user: Definition, name: str | None, *path: str) -> Environment:
        if name is None:
            return BARE
        if name not in self._environments:
            if name not in (known := folder_names(self.root, "environment")):
                problem = f'"{name}" isn\'t in environments/. {suggest(name, known)}'
                raise user.document.fault(path, problem)
            self._environments[name] = self.environment(name)
        return self._environments[name]

    def environment(self, name: str) -> Environment:
        definition = Definition(self.root, "environment", name)
        fields, apps = definition.structure(_EnvironmentFile), []
        for reference in _listed(fields.python):
            app = definition.python(reference, ("python",))
            if isinstance(app, type) and issubclass(app, App):
                with definition.at("python"), their_code(self.root):
                    app = app()
            if not isinstance(app, App):
                raise definition.document.fault(("python",), "must name a subclass of App.")
            apps.append(app)
        with definition.at():
            return Environment(
                name=name,
                description=fields.description,
                apps=apps,
                runtime=fields.runtime,
                limits=fields.limits,
            )

    def verifiers_for(self, user: Definition, names: list[str], *path: str) -> list[Verifier]:
        """A folder takes the place of a built-in Verifier of the same name."""
        for index, name in enumerate(names):
            if name in self._verifiers:
                continue
            if name in (known := folder_names(self.root, "verifier")):
                self._verifiers[name] = self.verifier(name)
            elif name in builtin.CHECKS:
                self._verifiers[name] = builtin.built_in(name)
            else:
                advice = suggest(name, [*known, *builtin.CHECKS])
                problem = f'"{name}" is neither in verifiers/ nor built in. {advice}'
                raise user.document.fault((*path, index), problem)
        return [self._verifiers[name] for name in names]

    def verifier(self, name: str) -> Verifier:
        definition = Definition(self.root, "verifier", name)
        fields = definition.structure(_VerifierFile)
        check = definition.python(fields.check, ("check",))
        with definition.at():
            return DeterministicVerifier(name=name, check=check, weight=fields.weight)

    @functools.cached_property
    def _task_folders(self) -> dict[str, None]:
        return dict.fromkeys(folder_names(self.root, "task"))

    @functools.cached_property
    def _python_tasks(self) -> dict[str, Task]:
        return self._from_python(Task)

    @functools.cached_property
    def _python_benchmarks(self) -> dict[str, Benchmark]:
        return self._from_python(Benchmark)

    def _from_python(self, kind: type[T]) -> dict[str, T]:
        found: dict[str, T] = {}
        folders = set(folder_names(self.root, kind.__name__.lower()))
        for file, value in self._module_values():
            if isinstance(value, kind) and (
                found.setdefault(value.name, value) is not value or value.name in folders
            ):
                raise InputError(
                    f"{file.relative_to(self.root)} defines a second {kind.__name__} named "
                    f'"{value.name}". Rename one.'
                )
        return found

    def _module_values(self) -> Iterator[tuple[Path, Any]]:
        scripts = sorted((self.root / "tasks").glob("[!._]*.py"))
        for file in (self.root / "tasks.py", *scripts, self.root / "benchmarks.py"):
            if file.is_file():
                for value in list(vars(import_python(file, self.root)).values()):
                    for each in value if isinstance(value, list | tuple) else (value,):
                        yield file, each


def _read_text(definition: Definition, written: str) -> str:
    file = definition.file(written, "instructions")
    try:
        return file.read_text(encoding="utf-8-sig").strip()
    except UnicodeError:
        raise InputError(f"{definition.shown(file)} isn't UTF-8 text. Save it as UTF-8.") from None


def _resources(folder: Path) -> list[Resource]:
    return [
        Resource(file.relative_to(folder).as_posix(), file)
        for file in sorted(folder.rglob("*"))
        if not file.is_dir() and file.name not in _LITTER
    ]
