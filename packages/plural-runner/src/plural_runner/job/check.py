"""Test an Agent's service: that a Job can reach it, and that it refuses what it should."""

import asyncio
import email.utils
import os
import time
from collections.abc import AsyncIterator
from typing import Literal

from attrs import define, frozen

from plural.outgoing import seconds_until
from plural.protocol import channel, signing
from plural_runner.job.client import PING, ServiceClient
from plural_runner.job.entrants import ServiceEntrant
from plural_runner.job.execution import release_warning
from plural_runner.job.link import NotAcceptedError, StartReply
from plural_runner.results.integrity import CLOCK_SKEW_SECONDS

_VERIFY = "It must check every request with verify_request, and answer 401 when that fails."
_REMEMBER = "It should remember the ids of recent requests, across all of its replicas."
_WENT_DOWN = "After it, the service no longer took a signed ping. Check its log for a crash."
_PAUSE_SECONDS = 1.1
_LONGEST_PAUSE_SECONDS = 10


@frozen
class Check:
    name: str
    outcome: Literal["passed", "warning", "failed"]
    message: str


@define
class Report:
    agent: str
    url: str
    tls: bool
    checks: list[Check]
    status: int | None = None
    seconds: float | None = None
    channel: bool | None = None

    @property
    def passed(self) -> bool:
        return all(check.outcome != "failed" for check in self.checks)


async def check_service(entrant: ServiceEntrant) -> Report:
    external = entrant.external
    report = Report(
        entrant.agent.name, entrant.record.url, external.url.lower().startswith("https:"), []
    )
    client = ServiceClient(external, entrant.keys)
    try:
        async for check in _checks(client, entrant, report):
            report.checks.append(Check(check.name, check.outcome, entrant.mask.text(check.message)))
    except NotAcceptedError as failure:
        report.checks.append(Check("signed ping", "failed", entrant.mask.text(str(failure))))
    finally:
        await client.close()
    return report


async def _checks(
    client: ServiceClient, entrant: ServiceEntrant, report: Report
) -> AsyncIterator[Check]:
    signed, began = client.sign(PING), time.perf_counter()
    reply, headers = await client.send(PING, signed)
    report.status, report.seconds = reply.status, round(time.perf_counter() - began, 4)
    if skew := _clock_skew(headers.get("Date")):
        yield skew
    client.accepting(reply)
    security = "over TLS" if report.tls else "without TLS"
    yield Check(
        "signed ping", "passed", f"{reply.status} {security} in {report.seconds * 1000:.0f} ms"
    )

    now = time.time()
    wrong = signing.sign(PING, [os.urandom(32)], now=now)
    stale = signing.sign(PING, client.keys, now=now - 12 * signing.TOLERANCE_SECONDS)
    probes = {"unsigned": {}, "wrongly signed": wrong, "stale": stale, "replayed": signed}
    for kind, forged in probes.items():
        name, answer = f"{kind} ping", await _patiently(client, forged)
        if answer and answer.status == 429:
            yield Check(name, "warning", "not checked, since a rate limit answered in its place")
        elif _is_a_verdict(answer) or await _is_up(client):
            yield _refusal(name, answer, is_replay=forged is signed)
        else:
            yield Check(name, "failed", _WENT_DOWN)
            return

    report.channel = await _dials(client, None)
    if report.channel:
        yield Check("channel", "passed", "offered, so a Job needs no open port")
        if await _dials(client, signing.sign(channel.UPGRADE_BODY, [os.urandom(32)], now=now)):
            yield Check("wrongly signed channel", "failed", f"accepted. {_VERIFY}")
    else:
        advice = "for Tasks with Apps or files, the service must be able to call the Job"
        yield Check("channel", "passed", f"not offered: {advice}")
    if reply.version and reply.version != entrant.record.version:
        yield Check("release", "warning", release_warning(entrant.record, reply.version))


async def _patiently(client: ServiceClient, headers: dict[str, str]) -> StartReply | None:
    """A proxy's rate limit must not pass for the service's refusal."""
    if _is_a_verdict(reply := await _try(client, headers)):
        return reply
    asked = seconds_until(reply.retry_after) if reply else 0
    await asyncio.sleep(min(max(asked, _PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
    return await _try(client, headers)


def _is_a_verdict(reply: StartReply | None) -> bool:
    return reply is not None and not reply.passing


async def _is_up(client: ServiceClient) -> bool:
    reply = await _patiently(client, client.sign(PING))
    return reply is not None and (reply.accepted or reply.status == 429)


async def _try(client: ServiceClient, headers: dict[str, str]) -> StartReply | None:
    try:
        return (await client.send(PING, headers))[0]
    except NotAcceptedError:
        return None


async def _dials(client: ServiceClient, headers: dict[str, str] | None) -> bool:
    try:
        await (await client.dial(headers)).close()
    except NotAcceptedError:
        return False
    return True


def _refusal(name: str, reply: StartReply | None, *, is_replay: bool) -> Check:
    if reply and reply.accepted:
        said = f"accepted with {reply.status}. {_REMEMBER if is_replay else _VERIFY}"
        return Check(name, "warning" if is_replay else "failed", said)
    return Check(name, "passed", f"refused with {reply.status}" if reply else "refused")


def _clock_skew(date: str | None) -> Check | None:
    parsed = email.utils.parsedate_tz(date)
    try:
        ahead = email.utils.mktime_tz(parsed) - time.time() if parsed else 0
    except (ValueError, OverflowError):
        return None
    if abs(ahead) <= CLOCK_SKEW_SECONDS:
        return None
    return Check(
        "clock",
        "warning",
        f"The service's clock is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} this "
        f"machine's. Past {signing.TOLERANCE_SECONDS} s it refuses every request. Set both by NTP.",
    )
