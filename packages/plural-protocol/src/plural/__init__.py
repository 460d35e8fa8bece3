"""Score AI agents that run as someone else's web service.

These names come from `plural-runner`. The agent's own half is `plural.external`.
"""

from typing import TYPE_CHECKING

__all__ = [
    "ActionError",
    "Agent",
    "App",
    "Benchmark",
    "DeterministicVerifier",
    "Environment",
    "External",
    "InputError",
    "Job",
    "JobResult",
    "JudgeVerifier",
    "Limits",
    "ObservedEpisode",
    "Observer",
    "PluralError",
    "Reference",
    "Resource",
    "Runtime",
    "State",
    "Task",
    "VerifierOutput",
    "action",
    "built_in",
]

if TYPE_CHECKING:
    from plural.protocol.errors import InputError, PluralError
    from plural_runner.api import Job
    from plural_runner.definitions.agent import Agent, External
    from plural_runner.definitions.app import ActionError, App, State, action
    from plural_runner.definitions.builtin import built_in
    from plural_runner.definitions.environment import Environment, Limits, Runtime
    from plural_runner.definitions.judge import JudgeVerifier
    from plural_runner.definitions.reference import Reference
    from plural_runner.definitions.resource import Resource
    from plural_runner.definitions.task import Benchmark, Task
    from plural_runner.definitions.verifier import (
        DeterministicVerifier,
        ObservedEpisode,
        VerifierOutput,
    )
    from plural_runner.job.options import Observer
    from plural_runner.results.summary import JobResult
else:
    _HOMES = {
        "ActionError": "plural_runner.definitions.app",
        "Agent": "plural_runner.definitions.agent",
        "App": "plural_runner.definitions.app",
        "Benchmark": "plural_runner.definitions.task",
        "DeterministicVerifier": "plural_runner.definitions.verifier",
        "Environment": "plural_runner.definitions.environment",
        "External": "plural_runner.definitions.agent",
        "InputError": "plural.protocol.errors",
        "Job": "plural_runner.api",
        "JobResult": "plural_runner.results.summary",
        "JudgeVerifier": "plural_runner.definitions.judge",
        "Limits": "plural_runner.definitions.environment",
        "ObservedEpisode": "plural_runner.definitions.verifier",
        "Observer": "plural_runner.job.options",
        "PluralError": "plural.protocol.errors",
        "Reference": "plural_runner.definitions.reference",
        "Resource": "plural_runner.definitions.resource",
        "Runtime": "plural_runner.definitions.environment",
        "State": "plural_runner.definitions.app",
        "Task": "plural_runner.definitions.task",
        "VerifierOutput": "plural_runner.definitions.verifier",
        "action": "plural_runner.definitions.app",
        "built_in": "plural_runner.definitions.builtin",
    }

    def __getattr__(name):
        from plural._halves import load

        return load(globals(), _HOMES, name)
