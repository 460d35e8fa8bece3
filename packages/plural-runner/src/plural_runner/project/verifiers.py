"""The Verifiers that YAML can name: those in `verifiers/`, and the built-in ones."""

from pathlib import Path
from typing import Any

from plural.protocol import yamlfile
from plural.protocol.text import one_line, suggest
from plural_runner.definitions import builtin
from plural_runner.definitions.verifier import DeterministicVerifier, Verifier
from plural_runner.project.files import VerifierFile
from plural_runner.project.folders import Definition
from plural_runner.project.names import folder_names
from plural_runner.project.problems import Problems

_KINDS = ("deterministic", "judge", *builtin.CHECKS)


class Verifiers:
    """Each is made once, so that Tasks share it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.names = folder_names(root, "verifier")
        self._made: dict[str, Verifier] = {}

    def listed_in(self, user: Definition, written: Any, *path: str) -> list[Verifier]:
        entries = written if isinstance(written, list) else [] if written is None else [written]
        verifiers, problems = [], Problems()
        for index, entry in enumerate(entries):
            with problems.caught():
                at: tuple[str | int, ...] = (*path, index) if isinstance(written, list) else path
                verifiers.append(self._entry(user, entry, at))
        problems.raise_any()
        return verifiers

    def _entry(self, user: Definition, entry: Any, path: tuple[str | int, ...]) -> Verifier:
        """A folder takes the place of a built-in Verifier of the same name."""
        match [*entry.items()] if isinstance(entry, dict) else getattr(entry, "text", entry):
            case str(name) | [(name, None)]:
                if name in self.names:
                    return self.load(name)
                if name in builtin.CHECKS:
                    return builtin.by_name(name)
                advice = suggest(name, [*self.names, *builtin.CHECKS])
                problem = f'"{one_line(name)}" is neither in verifiers/ nor built in. {advice}'
            case [(kind, dict(options))] if kind in builtin.CHECKS:
                if (key := f"/{entry!r}") not in self._made:
                    with user.at(*path, kind):
                        self._made[key] = builtin.built_in(kind, **options)
                return self._made[key]
            case [(kind, dict())]:
                advice = suggest(kind, builtin.CHECKS)
                problem = f'gives options to "{one_line(kind)}", which isn\'t built in. {advice}'
            case _:
                problem = "must be a name, or a built-in with options: {number: {tolerance: 0.1}}."
        raise user.document.fault(path, problem)

    def load(self, name: str) -> Verifier:
        if name not in self._made:
            self._made[name] = _from_folder(Definition(self._root, "verifier", name))
        return self._made[name]


def _from_folder(definition: Definition) -> Verifier:
    written = definition.document.value
    kind = (written.get("kind") if isinstance(written, dict) else None) or _KINDS[0]
    if kind not in _KINDS:
        problem = f'can\'t be "{one_line(str(kind))}". {suggest(str(kind), _KINDS)}'
        raise definition.document.fault(("kind",), problem)
    if kind == "judge":
        from plural_runner.project.judge import load_judge

        return load_judge(definition)
    if kind in builtin.CHECKS:
        definition.check_name(yamlfile.as_typed(written.get("name")))
        options = {key: written[key] for key in written.keys() - {"kind", "description", "name"}}
        with definition.at():
            return builtin.built_in(kind, name=definition.name, **options)
    fields = definition.structure(VerifierFile)
    check = definition.python(fields.check, ("check",))
    with definition.at():
        return DeterministicVerifier(name=definition.name, check=check, weight=fields.weight)
