import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import atif
from attrs import evolve
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from plural.protocol.text import one_line
from plural_runner.results import junit, markdown
from plural_runner.results.summary import summarize
from tests.support.apps import counting_task
from tests.support.scripted import in_background, trace_of
from tests.support.sheets import records

NASTY = "</failure>]]> <img src=x> \x00\x1b[2J\x9b\uffff | `a` [b](http://c.example) www.d.example"
PIECES = [*"\\`*_[]()|~#<>&!:@$ \n\x00\ufffe\ud800é", "a", "www.", "http://", "&amp;", "<b>"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def result_holding(text):
    job, tasks, trials = records(acme=[0], tags=[[text]])
    job = evolve(job, name=text, agents=[evolve(job.agents[0], version=text, model=text)])
    trials = [evolve(trials[0], task=text, status="agent_failure", error=text)]
    return summarize(job, [evolve(tasks[0], name=text)], trials, Path(), "completed")


@given(texts)
@example(NASTY)
def test_junit_is_valid_xml_whatever_it_holds(text):
    root = ElementTree.fromstring(junit.render(result_holding(text)))
    assert [each.tag for each in root.find(".//testcase")] == ["failure"]


@given(texts)
@example(NASTY)
@example("_a_ __b__ c_d *e* ~~f~~ ![g](h) <http://i.example> \\| &#60;")
def test_text_never_becomes_markup_in_the_summary(text):
    rendered = markdown.render(result_holding(text)).decode()
    tokens = MarkdownIt("js-default", {"html": True}).parse(rendered)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    shown = ["".join(child.content for child in children) for children in inline]
    assert [each.replace("\u2060", "") for each in shown].count(one_line(text)) >= 4
    assert "://" not in rendered.replace("\\:", "") and "www." not in rendered


def test_junit_counts_trials_that_never_ran_as_errors():
    job, tasks, trials = records(acme=[(1, 0.5), (None, 1)])
    result = summarize(job, tasks, trials[:3], Path(), "interrupted")
    root = ElementTree.fromstring(junit.render(result))
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert root.find(".//testcase[@name='t1 [attempt 2]']/error").get("type") == "not_run"


def test_reports_hold_no_key_though_answers_evidence_and_errors_quote_it(quiz, cli):
    quiz.vendor("acme", 10)
    quiz.vendor("globex", 10, otherwise="crash")
    quiz.run("acme", "globex")
    assert "wanted hidden-key-15" in cli("job", "export", "latest").stdout
    assert "check.length" in cli("job", "show", "latest").stdout
    for kind in ("junit", "markdown"):
        report = cli("job", "export", "latest", "--format", kind).stdout
        assert "globex" in report and "error" in report
        assert "hidden-key" not in report and "wanted" not in report and "length" not in report


def test_an_agents_text_is_never_a_formula_in_csv_and_is_whole_in_json_lines(quiz, project, cli):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", " =1", "\n=1", "＝1"]
    answers = [*formulas, "-5", -2.5, 'a,"b"\nc', "Müller", {"a": 1}, NASTY, "x" * 40_000]

    async def answer(caller):
        text = answers[int(caller.task["instructions"])]
        return {"response": text, "trace": trace_of("x", final_metrics={"total_cost_usd": 0.25})}

    quiz.vendor("acme", 0, otherwise=answer)
    quiz.run("acme", limit=len(answers))
    cli("job", "export", "latest", "-o", "out/trials.csv")
    with (project / "out/trials.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    cells = [row["answer"] for row in rows]
    assert cells[:8] == [f"'{text}" for text in formulas]
    assert cells[8:13] == ["-5", "-2.5", 'a,"b"\nc', "Müller", '{"a":1}']
    assert "\x1b" not in cells[13] and len(cells[14]) < 32_767
    assert (rows[1]["tags"], rows[1]["score"]) == ("odd", "0.0")
    assert rows[1]["self_reported_cost_usd"] == "0.25"

    lines = cli("job", "export", "latest", "--format", "jsonl").stdout
    exported = {each["task"]: each["answer"] for each in map(json.loads, lines.splitlines())}
    assert exported == {f"question-{n}": text for n, text in enumerate(answers)}
    assert "\x9b" not in lines
    assert "self-reported tokens and cost" in cli("job", "show", "latest").stdout
    assert "Give --format" in cli("job", "export", "latest", "-o", "x.xlsx", code=2).stderr


async def test_atif_tells_the_observed_episode_and_not_the_agents_story(score, project, cli):
    async def work(caller):
        await caller.act("add", by=3)
        await caller.act("add", by=-1)
        await caller.trace(trace_of("I did nothing."))
        await caller.finish("done")

    scored = await score(counting_task(expected=3), in_background(work))
    cli("job", "export", "latest", "--format", "atif", "-o", "episodes")
    text = (project / "episodes" / f"{scored.trial.trial_id}.json").read_text()
    assert cli("job", "export", "latest", "--format", "atif").stdout == text
    task, added, refused, answer = atif.Trajectory.model_validate_json(text).steps
    assert (task.source, task.message, answer.message) == ("user", "Count.", "done")
    assert (added.tool_calls[0].arguments, added.observation.results[0].content) == ({"by": 3}, "3")
    assert refused.observation.results[0].extra == {"refused": True}
    assert task.timestamp <= added.timestamp <= refused.timestamp <= answer.timestamp
    assert "I did nothing" not in text
