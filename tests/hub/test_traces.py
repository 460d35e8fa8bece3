import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode

import pytest

from plural.protocol import hub as wire
from plural.protocol import limits
from plural_runner.project.loader import Project
from tests.support.hub_data import production_trace
from tests.support.hubs import invoke
from tests.support.processes import write_files
from tests.support.scripted import calling


def asking(text):
    return {"source": "user", "message": text}


def write_of(trace_id, sequence, status="in_progress"):
    return production_trace(trace_id, f"write{sequence}", status=status, sequence=sequence)


def held(hub, trace_id="t1"):
    return hub.api("GET", f"/api/v1/traces/{trace_id}").json["steps"][0]["message"]


def test_a_trace_comes_back_as_it_was_sent(hub):
    text = "nul \0, 雪, ' OR 1=1 --"
    trace = production_trace("a/b c?é", asking(text), metadata={"n": 2**70}) | {"unknown": [1]}
    assert hub.write(trace) == {"accepted": 1, "refused": []}
    assert hub.api("GET", "/api/v1/traces/" + quote("a/b c?é", safe="")).json == trace


def test_in_progress_is_replaced_and_final_never_is(hub):
    for write, kept in [
        (write_of("t1", 1), "write1"),
        (write_of("t1", 3), "write3"),
        (write_of("t1", 2), "write3"),
        (production_trace("t1", "again", status="in_progress", sequence=3), "again"),
        (write_of("t1", 0, "failed"), "write0"),
        (write_of("t1", 2**80), "write0"),
        (write_of("t1", 9, "completed"), "write0"),
    ]:
        assert hub.write(write)["accepted"] == 1
        assert held(hub) == kept
    assert hub.trace_ids("q=write0") == hub.trace_ids() == ["t1"]
    assert hub.trace_ids("q=write3") == hub.trace_ids("status=in_progress") == []


def test_writes_that_race_in_any_order_leave_the_last_of_each_trace(hub):
    writes = [write_of(f"t{n}", sequence) for n in range(10) for sequence in range(8)]
    writes += [write_of(f"t{n}", 8, "completed") for n in range(5)]
    random.Random(0).shuffle(writes)
    batches = [writes[start : start + 5] for start in range(0, len(writes), 5)] * 2
    with ThreadPoolExecutor(8) as threads:
        receipts = list(threads.map(lambda batch: hub.write(*batch), batches))
    assert all(receipt["accepted"] == 5 for receipt in receipts)
    assert [held(hub, f"t{n}") for n in range(10)] == ["write8"] * 5 + ["write7"] * 5
    assert sorted(hub.trace_ids("q=write8")) == [f"t{n}" for n in range(5)]


def test_a_bad_trace_is_refused_by_name_and_the_rest_of_its_batch_is_kept(hub):
    bad = {
        "steps is missing": {"schema_version": "ATIF-v1.8", "agent": {"name": "a", "version": "1"}},
        "trajectory_id must name": production_trace(".."),
        "agent.name": production_trace(agent="../up"),
        "must be a mapping": 7,
        "over the limit": production_trace("large", "x" * limits.TRACE_BYTES),
    }
    receipt = hub.write(*bad.values(), production_trace("good"))
    assert [each["index"] for each in receipt["refused"]] == list(range(len(bad)))
    assert all(text in each["error"] for text, each in zip(bad, receipt["refused"], strict=True))
    assert hub.trace_ids() == ["good"]


def test_a_batch_that_is_malformed_or_over_a_limit_is_refused_whole(hub):
    for body, status in [
        (b"{", 400),
        ({"traces": "none"}, 422),
        ({"traces": [0] * (wire.BATCH_TRACES + 1)}, 413),
        (b'{"traces":' + b"[" * 5000 + b"]" * 5000 + b"}", 413),
        (b" " * (wire.BATCH_BYTES + 1), 413),
    ]:
        reply = hub.api("POST", wire.TRACES_PATH, body)
        assert (reply.status, list(reply.json)) == (status, ["error"])


def test_search_and_filters_find_the_right_traces(hub):
    lookup = calling("lookup_order") | {"observation": {"results": [{"content": "Straße 7"}]}}
    hub.write(
        production_trace("a" * 32, asking("I want a REFUND, now!"), lookup, tags={"region": "eu"}),
        production_trace("b", asking("退款申请 refund"), status="failed", error="TimeoutError: x"),
        production_trace("c", "w" * 99, agent="rival", version="2", started_at="2020-01-01T00:00Z"),
    )
    for query, found in [
        ({"q": "Refund"}, "ab"),
        ({"q": "refund now"}, "a"),
        ({"q": "lookup_order STRASSE"}, "a"),
        ({"q": "退款"}, "b"),
        ({"q": "timeouterror"}, "b"),
        ({"q": "a" * 8}, "a"),
        ({"q": "w" * 99}, "c"),
        ({"q": '"refund* OR (NEAR'}, ""),
        ({"q": "%"}, ""),
        ({"q": "refund", "status": "failed"}, "b"),
        ({"tag": "region=eu"}, "a"),
        ({"tag": "region"}, "a"),
        ({"tag": "region=e"}, ""),
        ({"agent": "rival"}, "c"),
        ({"version": "2"}, "c"),
        ({"since": "1d"}, "ab"),
        ({"until": "2020-01-02"}, "c"),
    ]:
        assert "".join(sorted(each[0] for each in hub.trace_ids(urlencode(query)))) == found, query
    for query in ("status=done", "since=yesterday", "limit=0", "q=%00"):
        assert hub.api("GET", f"/api/v1/traces?{query}").status == 400


def test_list_and_export_page_through_every_trace_once(exported, monkeypatch):
    monkeypatch.setattr("plural_runner.hub.exporting._PAGE", 7)
    sent = [production_trace(f"t{n:02}") for n in range(20)]
    exported.write(*sent)
    listed = json.loads(
        invoke("trace", "list", "--json", "--limit", 16, "--search", "order").stdout
    )
    assert [each["trace_id"] for each in listed] == [f"t{n:02}" for n in range(19, 3, -1)]
    assert list(map(json.loads, invoke("trace", "export").stdout.splitlines())) == sent[::-1]


def test_show_takes_the_start_of_an_id_and_obeys_no_escape_code(exported):
    assert "plural external check" in invoke("trace", "list").stdout
    exported.write(production_trace("abc1", asking("\x1b[2Jhi")), production_trace("abd2"))
    for shown in (invoke("trace", "show", "abc"), invoke("trace", "list")):
        assert "\\x1b[2Jhi" in shown.stdout
    assert "matches several" in invoke("trace", "show", "ab", fails=True)
    assert "plural trace list" in invoke("trace", "show", "z", fails=True)


def test_chosen_traces_become_a_benchmark_that_loads(exported, project):
    system = {"source": "system", "message": "The vendor's prompt."}
    exported.write(
        production_trace("one", system, asking("2 + 2?"), "4", tags={"topic": "sums"}),
        production_trace("two", asking("Think of 3."), "Yes.", asking("Twice it?"), "So", answer=6),
        production_trace("open", asking("Wait"), status="in_progress"),
        production_trace("mute", "Nobody asked."),
        production_trace("other", asking("Not chosen"), "x", agent="rival"),
    )
    file = project / "benchmarks/real/cases.jsonl"
    command = ("trace", "export", "--cases", "--agent", "vendor", "--output", file)
    said = invoke(*command).stderr
    assert "open, because it is still in progress" in said
    assert "mute, because it holds no message" in said
    write_files(file.parent, {"benchmark.yaml": f"name: real\n{said.splitlines()[-1].strip()}\n"})
    tasks = Project().exam("benchmark", "real").tasks
    assert [(task.instructions, task.expected, list(task.tags)) for task in tasks] == [
        ("User: Think of 3.\n\nAgent: Yes.\n\nUser: Twice it?", 6, []),
        ("2 + 2?", "4", ["topic=sums"]),
    ]
    assert "--force" in invoke(*command, fails=True)
    assert "vendor's prompt" not in file.read_text()


def test_a_failed_run_gives_a_case_with_no_answer(exported):
    exported.write(production_trace("t1", asking("Hi"), "Let me", status="failed", error="Boom"))
    assert json.loads(invoke("trace", "export", "--cases", "t1").stdout)["expected"] is None


def test_an_export_holds_no_character_that_a_terminal_would_obey(exported):
    exported.write(trace := production_trace("t1", "\x9b2J\u202e"))
    lines = invoke("trace", "export").stdout
    assert lines.isascii() and json.loads(lines) == trace


def test_the_filter_offers_each_agent_that_has_traces_in_this_project(hub):
    hub.write(*(production_trace(f"t{n}", agent=name) for n, name in enumerate("cabac")))
    hub.write(production_trace(agent="d"), key=hub.key("owner", project="other"))
    page = hub.visitor().request("/traces").text
    assert re.findall(r"<option[^>]*>(\w)<", page) == ["a", "b", "c"]


def test_failed_model_call_and_words_behind_escapes_are_shown_and_found(exported):
    note = json.dumps({"note": "Lost.\nChargeback in München 📦", "at": "C:\\new"})
    lookup = calling("lookup") | {"observation": {"results": [{"content": note}]}}
    failed = {"source": "agent", "message": "", "extra": {"plural": {"error": "Overloaded529"}}}
    exported.write(production_trace("t1", failed, lookup))
    for word in ("Overloaded529", "chargeback", "München", "new"):
        assert exported.trace_ids(urlencode({"q": word})) == ["t1"]
    assert "The model call failed. Overloaded529" in exported.visitor().read("/traces/t1")
    assert "Overloaded529" in invoke("trace", "show", "t1").stdout


def test_pruning_deletes_only_old_traces(exported, monkeypatch):
    monkeypatch.setattr("plural_runner.hub.api._PRUNED_AT_ONCE", 2)
    old = [production_trace(f"old{n}", "gone", started_at="2020-01-01T00:00:00Z") for n in range(5)]
    exported.write(production_trace("new"), *old)
    assert (
        "Would delete 5 traces" in invoke("trace", "prune", "--older-than=9d", "--dry-run").stdout
    )
    assert "isn't an age" in invoke("trace", "prune", "--older-than=9", fails=True)
    assert "180d" in invoke("trace", "prune", "--older-than=6m", fails=True)
    assert "is empty" in invoke("trace", "prune", "--older-than=9d", "--agent= ", fails=True)
    assert "until=" in invoke("trace", "prune", "--older-than=", fails=True)
    assert "Deleted 5 traces" in invoke("trace", "prune", "--older-than=9d").stdout
    exported.write(production_trace("newer"))
    assert exported.trace_ids() == ["newer", "new"]
    assert exported.trace_ids("q=gone") == []


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"])
def test_a_wild_clock_breaks_no_page_and_dodges_no_pruning(hub, time):
    hub.write(production_trace("t1", {"timestamp": time}, started_at=time))
    assert "Completed" in hub.visitor().read("/traces/t1")
    assert hub.api("DELETE", "/api/v1/traces?until=0min").json == {"traces": 1}
