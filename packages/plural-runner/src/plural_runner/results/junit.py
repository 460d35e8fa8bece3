"""A Job's results as JUnit XML: a suite for each Agent, with a case for each Trial and gate.

It holds no answer or evidence, and no exception from an App or Verifier: each may quote the key.
"""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from plural.protocol.text import one_line, printable
from plural_runner.results import formulas
from plural_runner.results.gates import GateResult
from plural_runner.results.records import Trial
from plural_runner.results.summary import JobResult


def render(result: JobResult, gates: Sequence[GateResult] = ()) -> bytes:
    job, recorded = result.job, {trial.trial_id: trial for trial in result.trials}
    root = Element("testsuites", name=_text(job.name))
    names = [_text(task.name) for task in result.tasks]
    for number, agent in enumerate(job.agents):
        group = _text(f"{job.name}.{agent.name}")
        suite = SubElement(root, "testsuite", name=group, timestamp=job.created_at[:19])
        properties = SubElement(suite, "properties")
        facts = {"job_id": job.job_id, "version": agent.version, "revision": agent.revision}
        for name, value in facts.items():
            SubElement(properties, "property", name=name, value=_text(value))
        for gate in gates:
            if gate.agent_name == agent.name:
                case = SubElement(suite, "testcase", classname=group, name=f"gate: {gate.gate}")
                if not gate.passed:
                    _fault(case, "failure", "gate", gate.message)
        for position, name in enumerate(names):
            for attempt in range(1, job.attempts + 1):
                label = f"{name} [attempt {attempt}]" if job.attempts > 1 else name
                case = SubElement(suite, "testcase", classname=group, name=label)
                _outcome(case, recorded.get(job.trial_id(position, number, attempt)))
    for element in (root, *root):
        _add_totals(element)
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _outcome(case: Element, trial: Trial | None) -> None:
    if trial is None:
        return _fault(case, "error", "not_run", "The Job hasn't run this Trial.")
    case.set("time", f"{trial.seconds or 0:.3f}")
    more = f"For more: plural trial show {trial.trial_id}"
    if trial.score is None:
        cause = (
            "An App, Verifier or Runtime failed" if trial.episode_id else "No episode took place"
        )
        _fault(case, "error", "error", f"{cause}, so there is no score.", more)
    elif trial.status == "agent_failure":
        _fault(case, "failure", "agent_failure", one_line(trial.error or "", 500), more)
    elif not formulas.is_pass(trial.score):
        _fault(case, "failure", "score", f"Scored {trial.score:.9g}.", more)


def _fault(case: Element, tag: str, kind: str, message: str, more: str = "") -> None:
    fault = SubElement(case, tag, type=kind, message=_text(message))
    fault.text = _text(more) or None


def _add_totals(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        element.set(name, str(sum(1 for _ in element.iter(tag))))
    seconds = sum(float(case.get("time", 0)) for case in element.iter("testcase"))
    element.set("time", f"{seconds:.3f}")


def _text(text: str) -> str:
    """XML has no way to write most controls, or the two last code points of the first plane."""
    return text if text.isprintable() else re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
