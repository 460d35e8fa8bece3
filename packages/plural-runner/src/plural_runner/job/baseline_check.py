"""Test a baseline Agent: that its model answers, and that it calls tools."""

import time

from plural.protocol.messages import ActionSpec
from plural_runner.job.baseline import BaselineLink
from plural_runner.job.check import Check, Report
from plural_runner.job.entrants import BaselineEntrant
from plural_runner.job.link import NotAcceptedError
from plural_runner.models import harness

_TOOL = harness.tool(ActionSpec(name="ping", description="Report that you are ready."))
_NO_CALL = "the model answered without calling the tool. It may fail Tasks that have Apps or files."


async def check_model(entrant: BaselineEntrant) -> Report:
    url = entrant.record.url
    report = Report(entrant.agent.name, url, url.startswith("https:"), [])
    link, began, step = BaselineLink(entrant.agent, entrant.key), time.perf_counter(), "model call"
    try:
        report.status = (await link.ping()).status
        report.seconds = round(time.perf_counter() - began, 4)
        report.checks.append(Check(step, "passed", f"answered in {report.seconds * 1000:.0f} ms"))
        step = "tool call"
        called = (await link.ask("Call the ping tool.", [_TOOL])).calls
        report.checks.append(
            Check(step, "passed", "made") if called else Check(step, "warning", _NO_CALL)
        )
    except NotAcceptedError as failure:
        report.checks.append(Check(step, "failed", str(failure)))
    finally:
        await link.close()
    return report
