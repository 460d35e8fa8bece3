"""Load a project's Tasks and Benchmarks, from Python and from folders, only as they are needed."""

import contextlib
import fnmatch
import functools
import os
import re
from pathlib import Path
from typing import Any

from attrs import asdict, evolve

from plural.protocol import codec, yamlfile
from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import one_line, suggest
from plural_runner.definitions.app import App
from plural_runner.definitions.environment import BARE, Environment, Limits, Runtime
from plural_runner.definitions.fields import texts
from plural_runner.definitions.reference import Reference
from plural_runner.definitions.resource import Resource
from plural_runner.definitions.root import MARKER, project_root
from plural_runner.definitions.task import Benchmark, Task
from plural_runner.project import files
from plural_runner.project.cases.columns import Columns
from plural_runner.project.cases.tasks import Cases, read_table
from plural_runner.project.folders import (
    Definition,
    import_python,
    their_code,
    unknown,
)
from plural_runner.project.names import folder_names, python_files
from plural_runner.project.problems import Problems
from plural_runner.project.verifiers import Verifiers

# What file managers and editors leave in a folder.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", "._*", "~$*", ".~lock.*", ".*.swp")


class Project:
    """With *tolerated*, a faulty file, Task or row is noted there and the rest still loads."""

    def __init__(self, root: Path | None = None, *, tolerated: Problems | None = None) -> None:
        self.root = (root or project_root()).resolve()
        self.verifiers = Verifiers(self.root)
        self._tolerated = tolerated
        self._environments: dict[str, Environment] = {}
        self._tasks: dict[str, Task] = {}
        problems = Problems()
        if (self.root / MARKER).is_file():
            with problems.caught():
                yamlfile.read(self.root / MARKER, MARKER).structure(files.ProjectFile)
        self._report(problems)

    def task_names(self) -> list[str]:
        return [*self._python["task"], *self._task_folders]

    def benchmark_names(self) -> list[str]:
        return [*self._python["benchmark"], *folder_names(self.root, "benchmark")]

    def environment_names(self) -> list[str]:
        return folder_names(self.root, "environment")

    def python_tasks(self) -> list[Task]:
        members = [task for each in self._python["benchmark"].values() for task in each.tasks]
        return [*self._python["task"].values(), *members]

    def exam(self, kind: str, name: str) -> Task | Benchmark:
        return self.task(name) if kind == "task" else self.benchmark(name)

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            self._tasks[name] = self._python["task"].get(name) or (
                self._task_from_folder(name) if name in self._task_folders else self._member(name)
            )
        return self._tasks[name]

    def _member(self, name: str) -> Task:
        """Find a Task that only a Benchmark holds, such as one of its cases."""
        members: list[Task] = []
        unloaded = Problems()
        for benchmark in self.benchmark_names():
            with unloaded.caught():
                members += self.benchmark(benchmark).tasks
        found = {task for task in members if task.name == name}
        if len(found) > 1:
            raise InputError(f'Several Benchmarks have a Task named "{name}". Use --benchmark.')
        if not found and name in self.benchmark_names():
            raise InputError(f'"{name}" is a Benchmark, not a Task. Use --benchmark.')
        if not found:
            known = [*self.task_names(), *(task.name for task in members[:2000])]
            missing = unknown("task", name, known, self.root)
            if fault := next(iter(unloaded.found), None):
                raise InputError(f"{missing}\nIt may be in a Benchmark that doesn't load: {fault}")
            raise missing
        return found.pop()

    def _task_from_folder(self, name: str) -> Task:
        definition = Definition(self.root, "task", name)
        fields, problems = definition.structure(files.TaskFile), Problems()
        with problems.caught():
            environment = self._environment_for(definition, fields.environment, "environment")
        with problems.caught():
            verifiers = self.verifiers.listed_in(definition, fields.verifiers, "verifiers")
        with problems.caught():
            instructions = definition.text(fields.instructions, "instructions")
        with problems.caught(), definition.at("reference"):
            reference = _reference(fields.reference)
        with problems.caught():
            _check_resources_name(definition)
        problems.raise_any()
        with definition.at():
            return Task(
                name=name,
                instructions=instructions,
                environment=environment,
                verifiers=verifiers,
                resources=_resources(definition.folder / "resources"),
                info=fields.info or {},
                expected=yamlfile.as_typed(fields.expected),
                initial_state=yamlfile.plain(fields.initial_state or {}),
                tags=fields.tags or (),
                reference=reference,
            )

    def benchmark(self, name: str) -> Benchmark:
        if isinstance(written := self._python["benchmark"].get(name), Benchmark):
            return written
        if name not in self.benchmark_names():
            if name in self.task_names():
                raise InputError(f'"{name}" is a Task, not a Benchmark. Use --task.')
            raise unknown("benchmark", name, self.benchmark_names(), self.root)
        definition = Definition(self.root, "benchmark", name)
        fields, problems = definition.structure(files.BenchmarkFile), Problems()
        if not fields.tasks and not fields.cases:
            raise InputError(f"{definition.document.name} has neither tasks nor cases. Add one.")
        names = self._matching(definition, texts(fields.tasks or ()), problems)
        tasks = problems.each(self.task, names)
        if fields.cases:
            with problems.caught():
                tasks += self._cases(definition, fields.cases, problems)
        if not tasks:
            problems.raise_any()
        self._report(problems)
        with definition.at():
            return Benchmark(name=name, description=fields.description or "", tasks=tasks)

    def _matching(
        self, definition: Definition, patterns: tuple[str, ...], problems: Problems
    ) -> list[str]:
        names = dict.fromkeys(self.task_names())
        found: dict[str, None] = {}
        for index, pattern in enumerate(patterns):
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                problem = f'"{one_line(pattern)}" matches no Task. {suggest(pattern, names)}'
                problems.add(definition.document.fault(("tasks", index), problem))
            found |= dict.fromkeys(matches)
        return list(found)

    def _cases(self, definition: Definition, columns: Columns, problems: Problems) -> list[Task]:
        environment = self._environment_for(definition, columns.environment, "cases", "environment")
        verifiers = self.verifiers.listed_in(definition, columns.verifiers, "cases", "verifiers")
        file = definition.file(columns.file, "cases", "file")
        if columns.limits:
            with definition.at("cases", "limits"):
                limits = codec.structure(asdict(environment.limits) | columns.limits, Limits)
            environment = evolve(environment, limits=limits)
        try:
            cases = Cases(definition.name, columns, environment, verifiers)
            table = read_table(columns.table(file, definition.shown(file), problems))
            columns.check_template(table.titles)
        except FieldError as error:
            raise definition.document.fault(("cases", *error.path), error.problem) from None
        return cases.tasks(table)

    def _environment_for(self, user: Definition, name: str | None, *path: str) -> Environment:
        if name is None:
            return BARE
        if name not in self._environments and name not in (known := self.environment_names()):
            problem = f'"{one_line(name)}" isn\'t in environments/. {suggest(name, known)}'
            raise user.document.fault(path, problem)
        return self.environment(name)

    def environment(self, name: str) -> Environment:
        if name not in self._environments:
            definition = Definition(self.root, "environment", name)
            fields = definition.structure(files.EnvironmentFile)
            apps = [self._app(definition, each) for each in texts(fields.python or ())]
            with definition.at():
                self._environments[name] = Environment(
                    name=name,
                    description=fields.description or "",
                    apps=apps,
                    runtime=fields.runtime or Runtime(),
                    limits=fields.limits or Limits(),
                )
        return self._environments[name]

    def _app(self, definition: Definition, reference: str) -> App[Any]:
        app = definition.python(reference, ("python",))
        if isinstance(app, type) and issubclass(app, App):
            with definition.at("python"), their_code(self.root):
                app = app()
        if not isinstance(app, App):
            raise definition.document.fault(("python",), "must name a subclass of App.")
        return app

    @functools.cached_property
    def _task_folders(self) -> dict[str, None]:
        return dict.fromkeys(folder_names(self.root, "task"))

    @functools.cached_property
    def _python(self) -> dict[str, dict[str, Any]]:
        """The module-level Tasks and Benchmarks, by kind and name."""
        found: dict[str, dict[str, Any]] = {"task": {}, "benchmark": {}}
        folders = {"task": self._task_folders, "benchmark": folder_names(self.root, "benchmark")}
        problems = Problems()
        for file in python_files(self.root):
            with problems.caught():
                for value in _defined_in(file, self.root):
                    kind, name = "task" if isinstance(value, Task) else "benchmark", value.name
                    if name in folders[kind] or found[kind].setdefault(name, value) is not value:
                        raise InputError(
                            f"{file.relative_to(self.root)} defines a second {kind.title()} "
                            f'named "{name}". Rename one.'
                        )
        self._report(problems)
        return found

    def _report(self, problems: Problems) -> None:
        with self._tolerated.caught() if self._tolerated else contextlib.nullcontext():
            problems.raise_any()


def _defined_in(file: Path, root: Path) -> list[Task | Benchmark]:
    values = vars(import_python(file, root)).values()
    return [
        each
        for value in values
        for each in (value if isinstance(value, list | tuple) else (value,))
        if isinstance(each, Task | Benchmark)
    ]


def _reference(written: Any) -> Any:
    """A mapping with `actions` or `answer` is a `Reference`; anything else is just the answer."""
    if isinstance(written, dict) and written.keys() & {"actions", "answer"}:
        fields = codec.structure(written, files.ReferenceFields)
        return Reference(actions=fields.actions, answer=yamlfile.as_typed(fields.answer))
    return yamlfile.as_typed(written)


def _check_resources_name(definition: Definition) -> None:
    """Skipping a misnamed folder would score agents on a Task without its files."""
    if not (definition.folder / "resources").is_dir():
        for each in definition.folder.iterdir():
            if re.fullmatch(r"(task.)?ress?ources?", each.name.lower()) and each.is_dir():
                raise InputError(
                    f"{definition.shown(each)} wouldn't reach the agent. Rename it to resources."
                )


def _resources(folder: Path) -> list[Resource]:
    paths = []
    for parent, _, names in os.walk(folder, followlinks=True):
        if folder.parent.resolve().is_relative_to(Path(parent).resolve()):
            raise InputError(f"{parent} links to a folder that holds the answer key. Remove it.")
        paths += [
            Path(parent, name)
            for name in names
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in _LITTER)
        ]
    return [Resource(path.relative_to(folder).as_posix(), path) for path in sorted(paths)]
