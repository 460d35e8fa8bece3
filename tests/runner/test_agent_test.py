"""`plural agent test`, against services that are careful and services that aren't."""

import email.utils
import itertools
import json
import time

import pytest
from aiohttp import web

from plural.protocol import signing
from tests.support.processes import plural, uvicorn, write_files
from tests.support.scripted import KEY, ScriptedService, on_a_thread, write_agent


def outcomes(project, url, *, code):
    write_agent(project, url)
    report = json.loads(plural("agent", "test", "vendor", "--json", code=code).stdout)
    return report, {check["name"]: check["outcome"] for check in report["checks"]}


def replying(handle):
    service = ScriptedService(None)
    service._handle = handle
    return on_a_thread(service)


def test_the_kits_service_passes_every_check_and_reports_its_channel_and_release(project):
    write_files(
        project, {"service.py": "from plural.external import serve\napp = serve.app(print)"}
    )
    environment = {"PLURAL_SIGNING_KEY": KEY, "PLURAL_AGENT_VERSION": "2.0"}
    with uvicorn("service:app", cwd=project, env=environment) as port:
        report, checks = outcomes(project, f"http://127.0.0.1:{port}/plural", code=0)
    assert (report["status"], report["tls"], report["channel"]) == (200, False, True)
    assert report["seconds"] > 0 and checks.pop("release") == "warning"
    assert set(checks.values()) == {"passed"} and len(checks) == 6


def test_a_service_that_accepts_a_replay_passes_with_a_warning(project):
    with on_a_thread(ScriptedService(None)) as service:
        report, checks = outcomes(project, service.url, code=0)
    assert (checks["replayed ping"], report["channel"]) == ("warning", False)


@pytest.mark.parametrize("overlooked", ["unsigned ping", "wrongly signed ping", "stale ping"])
def test_a_service_that_accepts_what_isnt_validly_signed_fails(project, overlooked):
    async def careless(request):
        body, headers = await request.read(), request.headers
        if "webhook-id" not in headers:
            kind = "unsigned ping"
        else:
            at, keys = int(headers["webhook-timestamp"]), signing.parse_keys(KEY, source="")
            right = signing.sign(body, keys, now=at, message_id=headers["webhook-id"])
            if right["webhook-signature"] != headers["webhook-signature"]:
                kind = "wrongly signed ping"
            else:
                kind = "stale ping" if time.time() - at > 300 else overlooked
        return web.Response(status=204 if kind == overlooked else 401)

    with replying(careless) as service:
        _, checks = outcomes(project, service.url, code=1)
    assert [name for name in checks if checks[name] == "failed"] == [overlooked]


@pytest.mark.parametrize(
    ("status", "headers", "explanation"),
    [
        (307, lambda: {"Location": "/plural/"}, "redirects to /plural/"),
        (401, lambda: {"Date": "Sat, 02 Jan 20270 10:00:00 GMT"}, "failed   signed ping"),
        (
            401,
            lambda: {"Date": email.utils.formatdate(time.time() + 900, usegmt=True)},
            "s ahead of",
        ),
    ],
)
def test_redirects_and_clock_skew_are_explained(project, status, headers, explanation):
    async def refuse(request):
        return web.Response(status=status, headers=headers())

    with replying(refuse) as service:
        write_agent(project, service.url)
        assert explanation in plural("agent", "test", "vendor", code=1).stdout


def test_a_rate_limit_in_front_does_not_pass_for_a_check_of_signatures(project):
    replies = itertools.cycle([204, 503])

    async def limited(request):
        return web.Response(status=next(replies))

    with replying(limited) as service:
        _, checks = outcomes(project, service.url, code=1)
    assert checks["unsigned ping"] == checks["stale ping"] == "failed"


@pytest.mark.parametrize(("recovers", "outcome"), [(False, "failed"), (True, "passed")])
def test_a_service_that_an_unsigned_ping_brings_down_fails(project, recovers, outcome):
    seen = []

    async def fragile(request):
        is_unsigned = "webhook-id" not in request.headers
        seen.append(is_unsigned)
        if is_unsigned or (any(seen) and not recovers):
            return web.Response(status=502)
        return web.Response(status=204 if len(seen) in (1, 4) else 401)

    with replying(fragile) as service:
        _, checks = outcomes(project, service.url, code=int(not recovers))
    assert checks["unsigned ping"] == outcome


def test_plain_http_to_a_tls_port_is_explained(project):
    async def like_nginx(request):
        return web.Response(status=400, text="The plain HTTP request was sent to HTTPS port")

    with replying(like_nginx) as service:
        write_agent(project, service.url)
        assert "with https://" in plural("agent", "test", "vendor", code=1).stdout


def test_a_rate_limit_that_outlasts_the_wait_is_a_warning_and_no_crash(project):
    replies = itertools.chain([204, 429, 429], itertools.repeat(401))

    async def limited(request):
        return web.Response(status=next(replies), headers={"Retry-After": "1"})

    with replying(limited) as service:
        _, checks = outcomes(project, service.url, code=0)
    assert (checks["unsigned ping"], checks["stale ping"]) == ("warning", "passed")
