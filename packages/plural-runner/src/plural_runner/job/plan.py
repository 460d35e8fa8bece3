"""Work out all that a Job needs from its Tasks before any agent is called: checks and hashes."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import astuple, define, frozen

from plural.protocol import jsontext, limits
from plural.protocol.errors import FieldError, InputError
from plural.protocol.messages import ActionSpec
from plural.protocol.text import suggest
from plural_runner.definitions import survival, values
from plural_runner.definitions.app import app_name
from plural_runner.definitions.copies import tied_to_original
from plural_runner.definitions.environment import Environment, Runtime
from plural_runner.definitions.fingerprint import Fingerprints
from plural_runner.definitions.resource import Resource
from plural_runner.definitions.task import Benchmark, Task
from plural_runner.definitions.verifier import DeterministicVerifier, Verifier
from plural_runner.results.records import TaskRecord
from plural_runner.runtime.interface import Blob, Program, Setup

_NO_FILES: dict[str, Path] = {}
# The rest of a start message: its URLs, token and certificate.
_ENVELOPE_BYTES = 16 * 1024


@frozen(eq=False)
class Stage:
    """An Environment, ready to run."""

    environment: Environment
    actions: dict[str, ActionSpec]
    # Its Apps' position in the Runtime's `Program`.
    apps: int
    digest: str
    start_bytes: int

    @property
    def call_seconds(self) -> float:
        limits = self.environment.limits
        return limits.call_seconds or limits.max_seconds


@define(eq=False)
class PlannedTask:
    task: Task
    stage: Stage
    files: dict[str, Path]
    initial_state: Blob | None
    record: TaskRecord

    @property
    def needs_address(self) -> bool:
        """Whether an agent has to call the Job, rather than just answer."""
        return bool(self.stage.actions or self.files)

    def setup(self) -> Setup:
        task = self.task
        files = {name: str(path) for name, path in self.files.items()}
        return Setup(
            apps=self.stage.apps,
            task={
                "name": task.name,
                "instructions": task.instructions,
                "info": task.info,
                "files": files,
            },
            initial_state=self.initial_state,
            call_seconds=self.stage.call_seconds,
        )


class Exam:
    """A Task or Benchmark with every input read and hashed. Shared parts are worked out once."""

    def __init__(self, source: Task | Benchmark) -> None:
        self.source = source
        self.programs: dict[Runtime, Program] = {}
        self._code = Fingerprints()
        self._stages: dict[int, Stage] = {}
        self._checks: dict[tuple[int, int], int] = {}
        self._scoring: dict[tuple[int, tuple[Verifier, ...]], str] = {}
        self._states: dict[tuple[Any, ...], Blob | None] = {}
        self._files: dict[Path | bytes, tuple[Path, str]] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        tasks = source.tasks if isinstance(source, Benchmark) else (source,)
        self.tasks = [self.plan(task) for task in tasks]
        self.hash = _digest(sorted(each.record.hash for each in self.tasks))

    def select(self, *, tags: Sequence[str] = (), limit: int | None = None) -> list[PlannedTask]:
        """Return the first *limit* Tasks that have any of *tags*."""
        if not tags:
            return self.tasks[:limit]
        known = sorted({tag for each in self.tasks for tag in each.task.tags})
        for tag in tags:
            if tag not in known:
                raise InputError(f'No Task has the tag "{tag}". {suggest(tag, known)}')
        return [each for each in self.tasks if set(tags).intersection(each.task.tags)][:limit]

    def check_position(self, stage: Stage, verifier: DeterministicVerifier) -> int:
        return self._checks[id(stage), id(verifier)]

    def plan(self, task: Task) -> PlannedTask:
        stage = self._stages.get(id(task.environment)) or self._stage(task.environment)
        try:
            state = self._initial_state(task, stage) if task.environment.apps else None
            stored = {resource.sent_as: self._stored(resource) for resource in task.resources}
            digests = {name: digest for name, (_, digest) in stored.items()}
            met = jsontext.dumps(
                [
                    task.name,
                    task.instructions,
                    task.info,
                    digests,
                    stage.digest,
                    state and state.digest,
                ]
            )
            if len(met) + stage.start_bytes > limits.START_BYTES:
                raise InputError(
                    f"its instructions and info are over {limits.START_BYTES:,} bytes. "
                    "Send long material as a file."
                )
        except InputError as error:
            raise InputError(f'Task "{task.name}": {error}') from None
        if (runtime := task.environment.runtime).provider == "sandbox":
            self.programs[runtime].keys[task.name] = task.expected
        episode_hash = hashlib.sha256(met).hexdigest()[:32]
        scoring = self._scoring.get((id(stage), task.verifiers)) or self._verifiers(task, stage)
        record = TaskRecord(
            name=task.name,
            hash=_digest([episode_hash, task.expected, scoring]),
            instructions=task.instructions,
            info=dict(task.info) or None,
            expected=task.expected,
            tags=list(task.tags) or None,
            files=digests or None,
            episode_hash=episode_hash,
        )
        files = {name: path for name, (path, _) in stored.items()} if stored else _NO_FILES
        return PlannedTask(task, stage, files, state, record)

    def _stage(self, environment: Environment) -> Stage:
        for app in environment.apps:
            if name := tied_to_original(app):
                raise InputError(
                    f'App "{app_name(app)}" keeps a function in self.{name} that would act on the '
                    "original App and not on a Trial's own copy. Make it in reset()."
                )
        program = Program([], [], plug_ins=self._code.plug_ins)
        program = self.programs.setdefault(environment.runtime, program)
        program.apps.append(environment.apps)
        actions = environment.actions
        seconds = [each and float(each) for each in astuple(environment.limits)]
        stage = self._stages[id(environment)] = Stage(
            environment=environment,
            actions={spec.name: spec for spec in actions},
            apps=len(program.apps) - 1,
            digest=_digest([[self._code.of(app) for app in environment.apps], seconds]),
            start_bytes=_ENVELOPE_BYTES + len(values.encode(actions)),
        )
        return stage

    def _verifiers(self, task: Task, stage: Stage) -> str:
        checks = self.programs[stage.environment.runtime].checks
        for verifier in task.verifiers:
            key = id(stage), id(verifier)
            if isinstance(verifier, DeterministicVerifier) and key not in self._checks:
                self._checks[key] = len(checks)
                checks.append(verifier.check)
        digest = _digest([self._code.of(verifier) for verifier in task.verifiers])
        self._scoring[id(stage), task.verifiers] = digest
        return digest

    def _initial_state(self, task: Task, stage: Stage) -> Blob | None:
        from plural_runner.definitions.actions import initial_states

        # Tasks often share a large value without sharing the mapping that holds it.
        key = id(stage), *((name, id(value)) for name, value in task.initial_state.items())
        if key not in self._states:
            plain = values.plain(task.initial_state, "initial_state")
            try:
                states = initial_states(apps := task.environment.apps, plain)
                typed = dict(zip(map(app_name, apps), states, strict=True))
                if not survival.is_plain(task.initial_state, plain):
                    survival.check(task.initial_state, typed if apps[1:] else states[0])
            except FieldError as error:
                raise FieldError(error.problem, ("initial_state", *error.path)) from None
            given = task.initial_state
            self._states[key] = (
                Blob(_digest(plain), lambda: values.encode(given)) if plain else None
            )
        return self._states[key]

    def _stored(self, resource: Resource) -> tuple[Path, str]:
        """Return the Resource's file and its SHA-256."""
        source = resource.source
        if source not in self._files:
            path = source if isinstance(source, Path) else self._write(source, resource.name)
            try:
                with path.open("rb") as file:
                    self._files[source] = path, hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise InputError(f"can't read {path}: {error.strerror}. Check the file.") from None
        return self._files[source]

    def _write(self, data: bytes, name: str) -> Path:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="plural-")
        path = Path(self._scratch.name, f"{len(self._files)}{Path(name).suffix}")
        path.write_bytes(data)
        return path


def _digest(value: Any) -> str:
    return hashlib.sha256(jsontext.dumps(value)).hexdigest()[:32]
