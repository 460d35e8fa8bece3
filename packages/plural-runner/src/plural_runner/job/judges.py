"""The judges of an exam with their keys. The Job calls them itself, since workers hold no keys."""

import asyncio
from typing import TYPE_CHECKING, Any

from plural_runner.definitions.task import Task
from plural_runner.definitions.verifier import DeterministicVerifier, Verifier
from plural_runner.job.entrants import SecretLookup
from plural_runner.job.plan import Exam
from plural_runner.runtime.interface import Checked, RuntimeFaultError

if TYPE_CHECKING:
    from plural_runner.definitions.judge import JudgeVerifier
    from plural_runner.models.client import ModelClient
    from plural_runner.models.judging import Judge

_CALLS_AT_ONCE = 32


class Judges:
    def __init__(self, exam: Exam, secret: SecretLookup) -> None:
        """Raise `InputError` now for a key that is missing."""
        self._keys: dict[str | None, str | None] = {}
        self._clients: dict[tuple[str, str | None], tuple[ModelClient, asyncio.Semaphore]] = {}
        self._judges: dict[Verifier, tuple[Judge, asyncio.Semaphore]] = {}
        for planned in exam.tasks:
            for verifier in planned.task.verifiers:
                if not isinstance(verifier, DeterministicVerifier):
                    self._find_key(verifier, secret)

    @property
    def secret_names(self) -> set[str]:
        return set(filter(None, self._keys))

    async def check(self, verifier: Verifier, task: Task, answer: Any) -> Checked:
        from plural_runner.definitions.judge import JudgeVerifier
        from plural_runner.models.errors import ModelError

        if not isinstance(verifier, JudgeVerifier):
            raise RuntimeFaultError("It is of no kind that a Job can run.")
        judge, room = self._judges.get(verifier) or self._open(verifier)
        try:
            async with room:
                output = await judge.grade(task.instructions, task.expected, answer)
        except ModelError as error:
            raise RuntimeFaultError(f"{error} To score it again: plural job rescore JOB") from None
        return Checked(output.score, output.evidence, {}, "")

    async def close(self) -> None:
        for client, _ in self._clients.values():
            await client.close()

    def _find_key(self, verifier: Verifier, secret: SecretLookup) -> None:
        from plural_runner.definitions.judge import JudgeVerifier
        from plural_runner.models.keys import find_key

        if isinstance(verifier, JudgeVerifier) and (name := verifier.secret_name) not in self._keys:
            self._keys[name] = find_key(name, secret, user=f'Verifier "{verifier.name}"')

    def _open(self, verifier: "JudgeVerifier") -> tuple["Judge", asyncio.Semaphore]:
        from plural_runner.models.client import ModelClient
        from plural_runner.models.judging import Judge

        account = verifier.endpoint, self._keys[verifier.secret_name]
        if account not in self._clients:
            self._clients[account] = ModelClient(*account), asyncio.Semaphore(_CALLS_AT_ONCE)
        client, room = self._clients[account]
        self._judges[verifier] = Judge(verifier, client), room
        return self._judges[verifier]
