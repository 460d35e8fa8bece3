"""The pages in a real Chromium, under their own content security policy."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.hub.test_pages import HOSTILE, hostile_job
from tests.support.hub_data import MadeUpJob, production_trace
from tests.support.hubs import hub_on_a_thread, hub_process, invoke
from tests.support.processes import free_port, listening, plural, write_files

pytestmark = pytest.mark.system

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"

SERVICE = """
from plural.external import ToolCall, serve, tracer

def answer(question, run):
    call = ToolCall(id="c1", name="lookup", arguments={"id": 42})
    messages = [{"role": "user", "content": question}]
    run.llm(model="acme/support-v3", messages=messages, output="", tool_calls=[call])
    run.tool("lookup", arguments={"id": 42}, result="shipped on Tuesday", call_id="c1")
    return "shipped"

def work(episode, run):
    episode.act("close_ticket")
    run.tool("close_ticket", arguments={"twice": True}, result="closed")
    run.tool("close_ticket", arguments={"twice": True}, result="closed")
    return answer(episode.task.instructions, run)

app = serve.app(work)

if __name__ == "__main__":
    with tracer().run(input="Where is order 42?") as run:
        run.finish(answer("Where is order 42?", run))
    tracer().flush()
"""
TASKS = """
from plural import App, Environment, State, Task, action

class Ticket(State):
    closed: bool = False

class Desk(App[Ticket]):
    @action
    def close_ticket(self) -> str:
        self.state.closed = True
        return "closed"

task = Task(
    name="order-status",
    instructions="What became of order 42?",
    expected="shipped",
    verifiers=["exact"],
    environment=Environment(name="desk", apps=[Desk()]),
)
"""


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "Install Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET.split())
        with contextlib.closing(browser):
            yield browser


@pytest.fixture
def page(chromium):
    """Fails the test on a script error, a dialog, a blocked resource or an outside request."""
    troubles = []
    with contextlib.closing(chromium.new_page()) as page:
        page.set_default_timeout(60_000)
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: said.type == "error" and troubles.append(said.text))
        ours = re.compile(r"http://127\.0\.0\.1:|file:")
        page.on("request", lambda sent: ours.match(sent.url) or troubles.append(sent.url))
        yield page
    assert troubles == []


@pytest.fixture
def hub(tmp_path):
    with hub_on_a_thread(tmp_path / "hub") as running:
        yield running


def sign_in(page, url, key):
    page.goto(url)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def test_from_external_init_to_a_production_trace_and_a_recorded_trial(page, project, tmp_path):
    vendor, port = tmp_path / "vendor", free_port()
    write_files(vendor, {"service.py": SERVICE})
    write_files(project, {"tasks.py": TASKS})
    with hub_process() as process:
        create = ("hub", "key", "create", "--role")
        team = {"PLURAL_API_URL": process.url, "PLURAL_API_KEY": plural(*create, "owner").stdout}
        signing_key = plural("agent", "key").stdout.strip()
        theirs = team | {
            "PLURAL_API_KEY": plural(*create, "agent", "--agent", "support-bot").stdout.strip(),
            "PLURAL_SIGNING_KEY": signing_key,
        }
        there = {"cwd": vendor, "env": theirs}
        described = ("--model", "acme/support-v3", "--url", f"http://127.0.0.1:{port}/plural")
        plural("external", "init", "support-bot", *described, **there)
        with listening(
            [sys.executable, "-m", "uvicorn", "service:app", "--port", port], port, **there
        ):
            plural("external", "register", **there)
            plural("external", "check", **there)
            subprocess.run(
                [sys.executable, "service.py"], cwd=vendor, env=os.environ | theirs, check=True
            )
            plural("agent", "pull", "support-bot", env=team)
            plural("secret", "set", "SUPPORT_BOT_SIGNING_KEY", input=signing_key)
            plural("run", "--task", "order-status", "--agent", "support-bot", "--record", env=team)

        sign_in(page, process.url + "/traces", team["PLURAL_API_KEY"].strip())
        assert page.locator("tbody tr").count() == 1
        follow(page, "Where is order 42?")
        assert "shipped on Tuesday" in page.locator(".conversation").inner_text()
        follow(page, "support-bot")
        assert "acme/support-v3" in page.get_by_role("region", name="Revisions").inner_text()

        follow(page, "Jobs")
        follow(page, "order-status")
        assert "support-bot External" in page.get_by_role("region", name="Trials").inner_text()
        follow(page, "order-status")
        assert "1.000" in page.locator(".headline").inner_text()
        follow(page, "Show where")
        observed, own = (
            page.locator("section", has_text=title) for title in ("Observed by Plural", "own trace")
        )
        assert observed.bounding_box()["y"] == own.bounding_box()["y"]
        assert "close_ticket" in observed.inner_text()
        assert "What became of order 42?" in own.inner_text()
        assert "actions_not_observed" in own.locator(".disputed :target").inner_text()

        page.get_by_role("button", name="Sign out").click()
        sign_in(page, process.url, theirs["PLURAL_API_KEY"])
        assert page.get_by_role("navigation").inner_text() == "Traces"


def test_a_running_job_updates_in_place_and_keeps_the_keyboards_focus(page, hub, project):
    job = MadeUpJob(project, tasks=3)
    with job.running():
        job.end(1, 1)
        hub.record(job)
        sign_in(page, f"{hub.url}/jobs/{job.id}", hub.owner)
        page.get_by_text("1 of 3 Trials").wait_for()
        page.get_by_role("link", name="task-1").focus()
        job.end(0, 0)
        job.end(2, 1)
    hub.record(job)
    page.get_by_role("link", name="task-2").wait_for()
    assert "Completed" in page.locator("h1").inner_text()
    assert page.locator(":focus").inner_text() == "task-1"
    assert page.locator("[data-live]").count() == 0


def test_traces_can_be_searched_and_opened_by_keyboard_alone(page, hub):
    asked = [{"source": "user", "message": text} for text in ("A refund, please", "Hello")]
    hub.write(*(production_trace(f"t{n}", step) for n, step in enumerate(asked)))
    sign_in(page, hub.url + "/traces", hub.owner)
    page.wait_for_load_state()
    page.keyboard.press("Tab")
    assert page.locator(":focus").inner_text() == "Skip to content"
    page.keyboard.type("/refund")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "Hello" not in page.locator("tbody").inner_text()
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(":focus").inner_text() == "A refund, please":
            break
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="A refund, please").wait_for()


def test_every_page_fits_a_phone_in_light_and_dark_and_runs_nothing_of_an_agents(
    page, hub, project
):
    job, trace = hostile_job(project)
    hub.record(job)
    hub.record(
        wide := MadeUpJob(project, [f"vendor-{n}" * 4 for n in range(9)], exam="w").by_chance(
            *[0.5] * 9
        )
    )
    hub.write(trace, production_trace("long", {"source": "user", "message": "x" * 900}))
    sign_in(page, hub.url, hub.owner)
    page.set_viewport_size({"width": 360, "height": 740})
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        for path in (
            *("/jobs", f"/jobs/{job.id}", f"/jobs/{wide.id}", f"/trials/{job.id}-1"),
            *("/benchmarks", "/benchmarks/quiz", "/compare?benchmark=quiz", "/agents"),
            *("/agents/vendor", "/traces", "/traces/long", f"/trials/{job.id}-1/trajectory"),
        ):
            page.goto(hub.url + path)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, path
        backgrounds.add(page.locator("body").evaluate("b => getComputedStyle(b).backgroundColor"))
    assert len(backgrounds) == 2
    assert HOSTILE in page.locator("main").inner_text()


def test_a_report_opens_from_disk_with_its_style_and_its_trials(page, project):
    job, _ = hostile_job(project)
    invoke("job", "report", job.id)
    page.goto((job.folder.path / "report.html").as_uri())
    assert page.get_by_role("heading", name="Observed by Plural").count() == 0
    page.get_by_role("link", name="task-0").first.click()
    page.get_by_role("heading", name="Observed by Plural").wait_for()
    assert page.get_by_role("region", name="Leaderboard").count() == 0
