"""What the pages say. `test_browser.py` covers how they look and behave."""

import html
import itertools
import json
import re
import shutil

import attrs

from plural.protocol import codec
from plural.protocol.atif import read
from plural_runner.definitions.verifier import ObservedAction
from plural_runner.hub.pages import charts
from plural_runner.hub.pages.conversation import Disagreements, turns
from plural_runner.results import comparison, sheets
from plural_runner.results.records import Finding, GatewayUsage, Trial, TrialRecord, Usage, Verdict
from tests.support.hub_data import MadeUpJob, agent_record, production_trace, registration
from tests.support.hubs import invoke, text_of
from tests.support.scripted import trace_of

HOSTILE = "<img src=x onerror=alert(1)>\"'{{7*7}}"


def crawl(visitor, start="/jobs"):
    """Follow every link, and return the pages by their address."""
    pages, waiting = {}, [start]
    while waiting:
        if (path := waiting.pop()) not in pages:
            reply = visitor.request(path)
            assert reply.status in (200, 303), (path, reply.text)
            pages[path] = reply.text if "html" in reply.headers.get("Content-Type", "") else ""
            waiting += map(html.unescape, re.findall(r'(?:href|src)="(/[^"#]*)', pages[path]))
    return pages


def hostile_job(project):
    call = {"tool_call_id": HOSTILE, "function_name": HOSTILE, "arguments": {HOSTILE: HOSTILE}}
    image = {"type": "image", "source": {"media_type": "image/png", "path": HOSTILE}}
    step = {
        "message": [{"type": "text", "text": f"{HOSTILE}\u202e" * 99}, image],
        "model_name": HOSTILE,
        "reasoning_content": HOSTILE,
        "tool_calls": [call],
        "observation": {"results": [{"source_call_id": HOSTILE, "content": HOSTILE}, {}]},
    }
    said = {"source": "user", "message": HOSTILE}
    facts = {"error": HOSTILE, "tags": {HOSTILE: HOSTILE}, "metadata": {HOSTILE: 1}}
    trace = production_trace(HOSTILE, said, step, version=HOSTILE, not_captured=[HOSTILE], **facts)
    action = ObservedAction(name=HOSTILE, arguments={HOSTILE: 1}, observation=HOSTILE, refused=True)
    record = {"answer": HOSTILE, "actions": [action], "output": HOSTILE}
    record["verdicts"] = [Verdict(name="v", weight=1, score=0, evidence={HOSTILE: HOSTILE})]
    job = MadeUpJob(project, [agent_record("vendor", HOSTILE), "rival"], 1, name=f"a/{HOSTILE}")
    with job.running():
        findings = (Finding("answer_differs", HOSTILE, steps=[2]),)
        job.end(0, 0, trace=trace, record=record, error=HOSTILE, integrity=findings)
        job.end(0, None, 1, error=HOSTILE, seconds=None)
    return job, trace


def test_every_link_works_and_what_an_agent_wrote_stays_text(hub, project):
    job, trace = hostile_job(project)
    hub.record(job)
    assert hub.write(trace)["accepted"] == 1
    hub.api("PUT", "/api/v1/agents/vendor", registration(model=HOSTILE, version=HOSTILE))
    visitor = hub.visitor()
    pages = crawl(visitor) | crawl(visitor, "/traces?q=%22%3E%3Cimg")
    assert {path.split("/")[1].split("?")[0] for path in pages} >= {"trials", "agents", "traces"}
    assert not any("<img" in page or "\u202e" in page for page in pages.values())
    assert text_of(pages[f"/trials/{job.id}-1/trajectory"]).count(HOSTILE) > 10


def test_empty_pages_say_what_to_run_next(hub):
    visitor = hub.visitor()
    for path, command in [
        ("/jobs", "plural job record"),
        ("/benchmarks", "plural run --benchmark"),
        ("/agents", "plural external register"),
        ("/traces", "plural external check"),
    ]:
        assert command in visitor.read(path)
    for path in ("/jobs/x", "/trials/x-1", "/benchmarks/x", "/agents/x", "/traces/x", "/compare"):
        assert visitor.request(path).status == 404


def test_a_jobs_trials_can_be_filtered(hub, project):
    job = MadeUpJob(project, ["a", agent_record("b", external=False)], 3)
    with job.running():
        job.end(0, 1, integrity=(Finding("no_trace", ""),))
        job.end(0, 0.5, 1, integrity=(Finding("answer_differs", ""),))
        job.end(1, 0, status="agent_failure")
        job.end(1, None, 1)
        job.end(2, 1)
    hub.record(job)
    visitor = hub.visitor()
    for query, numbers in {
        "": "12345",
        "agent=b": "24",
        "status=agent_failure": "3",
        "score=full": "15",
        "score=below_full": "23",
        "score=unscored": "4",
        "tag=odd": "34",
        "finding=any": "12",
        "finding=none": "345",
        "finding=no_trace": "1",
        "finding=%25": "",
        "task=task-2": "5",
        "agent=a&score=full&tag=even&finding=none&page=9": "5",
    }.items():
        page = visitor.request(f"/jobs/{job.id}?{query}").text
        assert "".join(re.findall(r'href="/trials/[\d-]+-(\d)"', page)) == numbers, query
    page = visitor.read(f"/jobs/{job.id}")
    assert "5 of 6 Trials ended" in page
    assert "task-0 a External" in page
    assert "task-0 b Built-in" in page


def test_long_lists_come_a_page_at_a_time(hub, project):
    job = MadeUpJob(project, tasks=60).by_chance(0.5)
    with job.running():
        late = (Finding("trace_outside_episode", "Too late.", steps=[150]),)
        trial = job.end(0, 1, trace=trace_of(*(f"said-{n}." for n in range(150))), integrity=late)
    hub.record(job)
    visitor = hub.visitor()
    assert "51 to 60 of 60" in visitor.read(f"/jobs/{job.id}?page=2")
    assert "51 to 60 of 60" in visitor.read("/benchmarks/quiz?page=2")
    where = re.search(r'href="([^"]+)#(finding-0)"', visitor.request(f"/trials/{trial}").text)
    page = visitor.request(where[1]).text
    assert (f'id="{where[2]}"' in page, "said-149." in page, "said-0." in page) == (
        True,
        True,
        False,
    )


def test_the_overview_shows_evidence_and_observed_beside_self_reported_usage(hub, project):
    with MadeUpJob(project, tasks=1).running() as job:
        gateway = GatewayUsage(calls=3, prompt_tokens=1900, completion_tokens=120, cost_usd=0.05)
        trial = job.end(0, 1, gateway=gateway, usage=Usage(prompt_tokens=812))
    hub.record(job)
    page = hub.visitor().read(f"/trials/{trial}")
    assert "exact 1.000 As expected." in page
    assert (
        "Observed at the gateway Self-reported Calls 3 - Prompt tokens 1,900 812 "
        "Completion tokens 120 - Cost $0.0500 -"
    ) in page


def test_a_disagreement_is_marked_on_the_very_call_that_has_no_partner():
    def marked(code, claimed, observed):
        calls = [
            {"tool_call_id": "c", "function_name": "add", "arguments": {"n": n}} for n in claimed
        ]
        trace = read(trace_of(*({"tool_calls": [call]} for call in calls)))
        actions = [ObservedAction(name="add", arguments={"n": n}, observation="") for n in observed]
        fields = {"trial_id": "t", "task": "t", "agent": "a", "attempt": 1, "status": "completed"}
        trial = Trial(**fields, score=1, integrity=(Finding(code, "", action="add"),))
        found = Disagreements(TrialRecord(trial=trial, actions=actions), list(turns(trace)))
        things = [*(step.tool_calls[0] for step in trace.steps), *actions]
        return [thing.arguments["n"] for thing in things if found.on(thing)]

    assert marked("actions_not_observed", [1, 2, 3], [1, 3]) == [2]
    assert marked("actions_not_traced", [2, 3], [1, 2, 3]) == [1]
    assert marked("actions_not_observed", [7, 8, 9], [1, 2]) == [9]


def test_leaderboard_comparison_and_releases_show_the_statistics(hub, project):
    hub.record(MadeUpJob(project, [agent_record("a", "0.9")], 12).scoring([0, 1] * 6))
    job = MadeUpJob(project, ["a", "b", "dodger"], 12)
    hub.record(job.scoring([1] * 12, [1] * 3 + [0] * 9, [1] * 11 + [None]))
    visitor = hub.visitor()
    board = visitor.read("/benchmarks/quiz")
    assert re.findall(r"(\S+) (?:≈ )?(\w+) External (\S+)", board) == [
        ("1", "a", "1.0"),
        ("2", "a", "0.9"),
        ("3", "b", "1.0"),
        ("-", "dodger", "1.0"),
    ]
    assert "task-11 1 1 0 no score" in board
    a, b, _ = sheets.sheets(job.record, job.folder.tasks(), job.folder.trials())
    compared = visitor.read("/compare?benchmark=quiz&a=a@1.0&b=b")
    assert comparison.compare(a, b).verdict in compared
    assert "+0.750" in compared
    assert re.findall(r"task-(\d+) 1 0", compared) == [str(n) for n in range(3, 12)]
    assert 'aria-label="0.9: 0.500. 1.0: 1.000. "' in visitor.request("/agents/a").text
    assert "≥ 0.917" in visitor.read("/agents")


def test_a_trace_is_marked_in_progress_and_linked_to_its_agent(hub):
    hub.write(production_trace(status="in_progress"))
    visitor = hub.visitor()
    for path in ("/traces", "/traces/t1"):
        assert "In progress" in visitor.read(path)
        assert 'href="/agents/vendor"' in visitor.request(path).text
    hub.write(final := production_trace())
    assert "In progress" not in visitor.read("/traces/t1")
    assert json.loads(visitor.request("/traces/t1?download=1").text) == final
    crawl(hub.visitor(hub.key("agent", agent="vendor")), "/traces")


def test_a_report_is_one_file_that_needs_no_hub_and_no_project(project, tmp_path):
    job, _ = hostile_job(project)
    folder = shutil.move(job.folder.path, tmp_path / "artifact")
    invoke("job", "report", folder, "--output", "out/report.html")
    page = (project / "out/report.html").read_text()
    assert not re.search(r'<img|<script|<link|href="(?!#)|url\(', page)
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    for part in ("vendor External", "Observed by Plural", "Agent's own trace", HOSTILE):
        assert part in text_of(page)

    invoke("job", "report", folder, "--trials", 1)
    short = (folder / "report.html").read_text()
    assert re.findall(r'<article id="[\d-]+-(\d)"', short) == ["2"]


def test_a_renamed_benchmark_keeps_its_runs_as_on_the_command_line(hub, project):
    hub.record(MadeUpJob(project, name="old").scoring([0, 0, 0, 0]))
    hub.record(MadeUpJob(project, name="new").scoring([1, 1, 1, 1]))
    assert all("0.500" in hub.visitor().read(f"/benchmarks/{name}") for name in ("old", "new"))


def test_an_agents_name_means_the_release_that_ran_last_even_after_a_rescore(hub, project):
    def run(version, scores, exam, source=None):
        job = MadeUpJob(project, [agent_record("acme", version), "rival"], exam=exam)
        job.record = attrs.evolve(job.record, rescored_from=source and source.id)
        job.folder.job_file.write_bytes(codec.encode(job.record))
        hub.record(job.scoring(scores, [1, 1, 0, 0]))
        return job

    old, new = run("1.0", [1, 1, 1, 1], "a"), run("2.0", [1, 0, 0, 0], "a")
    run("2.0", [1, 0, 0, 0], "b", new)
    run("1.0", [1, 1, 1, 1], "b", old)
    assert "0.250" in hub.visitor().read("/agents")
    compared = hub.visitor().request("/compare?benchmark=quiz&a=acme&b=rival").text
    assert re.search("[-−]0.250", compared) and "+0.500" not in compared


def test_runs_that_share_a_session_are_refused_rather_than_taken_for_one(hub):
    trace = {**production_trace("x", "Hello"), "session_id": "shared"}
    del trace["trajectory_id"]
    assert "trajectory_id" in hub.write(trace)["refused"][0]["error"]
    assert hub.write({**trace, "schema_version": "ATIF-v1.6"})["accepted"] == 1


def test_two_revisions_of_one_version_can_be_told_apart(hub, project):
    first = agent_record("vendor")
    for agent in (first, attrs.evolve(first, url="https://other.test/", revision="beef" * 3)):
        hub.record(MadeUpJob(project, [agent], tasks=1).scoring([1]))
    page = hub.visitor().request("/benchmarks/quiz").text
    offered = set(re.findall(r"<option [^>]*>(vendor[^<]*)", page))
    assert offered == {f"vendor 1.0 #{first.revision[:6]}", "vendor 1.0 #beefbe"}


def test_labels_of_agents_with_one_score_and_time_do_not_overprint():
    for score in (0, 0.5, 1):
        standings = [{"mean_floor": score, "latency": {"median": 1}}] * 4
        heights = [point.label_y for point in charts.scatter(standings).points]
        assert heights[0] >= 0 and heights[-1] <= 100
        assert all(below - above >= 7 for above, below in itertools.pairwise(heights))
