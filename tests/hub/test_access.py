"""Who may do what. These walk the route table, so a new route can't be missed."""

import re

import pytest

from plural.protocol import codec
from plural_runner.hub.app import ROUTES
from plural_runner.hub.feed import Feed, Mark
from plural_runner.hub.store import keys
from tests.support.hub_data import MadeUpJob, production_trace, registration
from tests.support.hubs import Visitor, hub_on_a_thread, request

# Written out here and not read from the routes, so that widening one fails a test.
FOR_ANYONE = {"GET /health", "GET /static/{file}", "GET /sign-in", "POST /sign-in"}
FOR_EVERY_KEY = {
    *("GET /", "POST /sign-out", "GET /traces", "GET /traces/{trace:path}", "GET /api/v1/key"),
    *("GET /api/v1/agents/{agent}", "GET /api/v1/traces", "GET /api/v1/traces/{trace:path}"),
}
VENDORS_ALSO = {"PUT /api/v1/agents/{agent}", "POST /api/v1/traces"}
# The score must stand alone: a time such as 12:00:10.667 is no leak.
PRIVATE = re.compile(r"private-(question|model|quiz)|the key to|task-0|\b0\.667")
NOT_FOR_VENDORS = re.compile(r"rival|private-quiz|\b0\.667")


def name(route):
    return f"{route.method} {route.path}"


def may(role, route):
    if route.path.startswith("/gateway/"):
        return False
    if role == "owner" or name(route) in FOR_EVERY_KEY:
        return True
    if role == "agent":
        return name(route) in VENDORS_ALSO
    return route.method == "GET" and "gateway" not in route.path


@pytest.fixture
def tour(hub, project):
    """Fill the default project. `tour(key)` then yields each guarded route, with its reply."""
    job = MadeUpJob(project, ["vendor", "rival"], 3, name="private-quiz")
    hub.record(job.scoring([1, 1, 0], [0, 1, 0]))
    hub.api("PUT", "/api/v1/agents/vendor", registration(model="private-model"))
    hub.write(production_trace("t1", {"source": "user", "message": "private-question"}))
    held = Mark(**hub.api("POST", "/api/v1/jobs", codec.encode(job.record)).json)
    slots = {"agent": "vendor", "trace": "t1", "job": job.id, "trial": f"{job.id}-1"}
    slots["name"] = "private-quiz"
    queries = {"GET /compare": "benchmark=private-quiz", "DELETE /api/v1/traces": "until=1w"}
    bodies = {
        "PUT /api/v1/agents/{agent}": registration(version="2"),
        "POST /api/v1/traces": {"traces": [production_trace("t2")]},
        "POST /api/v1/jobs": codec.encode(job.record),
        "POST /api/v1/jobs/{job}/updates": Feed(job.folder, held).next(running=False)[0],
    }

    def visit(key, query="", routes=ROUTES):
        visitor = Visitor(hub.url)
        visitor.sign_in(key)
        guarded = [route for route in routes if name(route) not in FOR_ANYONE]
        # Reads come before writes, and signing out last.
        for route in sorted(guarded, key=lambda route: (route.method != "GET", route.page)):
            path = re.sub(r"{(\w+).*?}", lambda slot: slots[slot[1]], route.path)
            path += f"?{query}&{queries.get(name(route), '')}"
            if not route.page:
                yield route, hub.api(route.method, path, bodies.get(name(route)), key=key)
            else:
                yield route, (visitor.request if route.method == "GET" else visitor.submit)(path)

    return visit


def is_turned_away(reply):
    to_sign_in = reply.headers.get("Location", "").startswith("/sign-in")
    return reply.status in (401, 403, 404) or to_sign_in


@pytest.mark.parametrize("role", ["owner", "viewer", "agent"])
def test_each_role_opens_its_own_routes_and_no_others(hub, tour, role):
    key = hub.key(role, agent="vendor" if role == "agent" else None)
    for route, reply in tour(key):
        if not may(role, route):
            assert reply.status in (401, 403, 404), name(route)
            assert not PRIVATE.search(reply.text.replace("private-quiz", "")), name(route)
            assert reply.status == 403 or route.roles == "no key", name(route)
        elif "gateway" in route.path:
            assert reply.status not in (401, 403), name(route)
        else:
            assert reply.status in (200, 303), (name(route), reply.text)
            assert role != "agent" or not NOT_FOR_VENDORS.search(reply.text)


@pytest.mark.parametrize("kind", ["blank", "unknown", "revoked"])
def test_without_a_live_key_only_health_and_sign_in_answer(hub, tour, kind):
    key = {"blank": " ", "unknown": "plural_00000000_nothing", "revoked": hub.key("owner")}[kind]
    if kind == "revoked":
        with hub.database.writing() as connection:
            keys.revoke(connection, key)
    for route, reply in tour(key):
        assert is_turned_away(reply), name(route)
        assert reply.status != 404 or route.roles == "no key", name(route)
    assert request(hub.url + "/health").json == {"status": "ok"}


def test_another_projects_owner_sees_and_changes_nothing_of_ours(hub, tour):
    def ours():
        reads = [route for route in ROUTES if route.method == "GET" and not route.page]
        return [reply.text for _, reply in tour(hub.owner, routes=reads)]

    before, other = ours(), hub.key("owner", project="other")
    for route, reply in tour(other):
        shown = reply.text.replace("ran &#34;private-quiz", "")
        assert not PRIVATE.search(shown), name(route)
        assert reply.status < 500, name(route)
    assert hub.api("DELETE", "/api/v1/traces?until=2999-01-01", key=other).json == {"traces": 1}
    assert ours() == before


def test_a_key_is_refused_where_the_request_names_another_project(hub, tour):
    for route, reply in tour(hub.owner, "project=other"):
        assert reply.status == 403 or route.roles == "no key", name(route)
    assert hub.api("GET", "/api/v1/key?project=default").status == 200


def test_a_vendor_can_neither_see_nor_touch_a_rival(hub, tour):
    rival = hub.key("agent", agent="rival")
    for route, reply in tour(rival):
        assert not PRIVATE.search(reply.text), name(route)
    assert hub.api("GET", "/api/v1/agents/vendor").json["latest"]["version"] == "1.0"
    assert hub.trace_ids() == ["t1"]

    # Whether a rival exists doesn't show either.
    for path in ("/api/v1/agents/{}", "/api/v1/traces?agent={}", "/api/v1/traces/t1?agent={}"):
        real, invented = (hub.api("GET", path.format(n), key=rival) for n in ("vendor", "nobody"))
        assert (real.status, real.text) == (403, invented.text)

    hub.write(production_trace("t1", "mine", agent="rival"), key=rival)
    assert "private-question" in hub.api("GET", "/api/v1/traces/t1?agent=vendor").text
    assert hub.trace_ids("q=private", key=rival) == []
    hub.write(production_trace("t3"))
    assert hub.trace_ids("after=vendor:t3", key=rival) == []


def test_revoking_a_key_or_signing_out_ends_the_session(hub):
    viewer = hub.key("viewer")
    revoked, left = hub.visitor(viewer), hub.visitor()
    with hub.database.writing() as connection:
        keys.revoke(connection, viewer)
    copied = left.cookie
    left.submit("/sign-out")
    left.cookie = copied
    for visitor in (revoked, left):
        assert visitor.request("/jobs?name=a").headers["Location"].startswith("/sign-in?next=")


def test_a_session_expires(hub, monkeypatch):
    monkeypatch.setattr(keys, "SESSION_SECONDS", -1)
    assert hub.visitor().request("/jobs").status == 303


def test_a_cookie_opens_no_api_and_a_link_signs_no_one_in(hub):
    assert hub.visitor().request("/api/v1/jobs").status == 401
    visitor = Visitor(hub.url)
    visitor.request(f"/sign-in?key={hub.owner}")
    assert visitor.request("/jobs").status == 303


def test_forms_from_another_site_or_without_their_token_are_ignored(hub):
    visitor, elsewhere = hub.visitor(), {"Origin": "https://elsewhere.example"}
    for headers in (elsewhere, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert visitor.submit("/sign-out", headers).status == 403
        assert Visitor(hub.url).submit("/sign-in", headers, key=hub.owner).status == 403
    assert visitor.request("/sign-out", "POST", b"token=guess").status == 403
    assert request(hub.url + "/sign-in", "POST", f"key={hub.owner}".encode()).status == 403
    assert visitor.request("/jobs").status == 200
    assert visitor.submit("/sign-out", {"Origin": hub.url}).status == 303


def test_signing_in_leads_only_to_a_page_of_this_hub(hub):
    def lands(wanted):
        return Visitor(hub.url).sign_in(f" {hub.owner}\n", next=wanted).headers["Location"]

    assert lands("/traces?q=a") == "/traces?q=a"
    elsewhere = (
        "//elsewhere.example",
        "/\\elsewhere.example",
        "https://a.example",
        "/\t/a.example",
    )
    assert set(map(lands, elsewhere)) == {"/"}


def test_the_hub_answers_only_to_its_own_names(place):
    settings = {"public_url": "https://hub.example.com", "allowed_hosts": ("hub.internal",)}
    with hub_on_a_thread(**place, behind_proxy=True, **settings) as hub:

        def ask(host, path="/sign-in"):
            return request(hub.url + path, headers={"Host": host})

        for host in ("hub.example.com", "HUB.internal:8000", "localhost:1", "[::1]:7587"):
            assert ask(host).status == 200
        for host in ("rebound.example", "hub.example.com.rebound.example", "["):
            assert ask(host).status == ask(host, "/api/v1/key").status == 400
        assert ask("a-load-balancer", "/health").status == 200
        cookie = ask("hub.example.com").headers["Set-Cookie"]
    assert cookie.startswith("__Host-")
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))


def test_every_reply_forbids_inline_and_outside_content(tour, hub):
    for route, reply in tour(hub.owner):
        policy = reply.headers["Content-Security-Policy"]
        sources = {source for rule in policy.split("; ") for source in rule.split()[1:]}
        assert sources == {"'none'", "'self'"}, name(route)
        assert not re.search(r'style=|<style|<script(?! src="/)|(src|href)="(?![/#])', reply.text)
