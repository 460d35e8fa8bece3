import gzip
import json
import subprocess
import sys
from collections import Counter

from attrs import evolve
from pytest import approx

from plural_runner.results.aggregate import aggregates
from plural_runner.results.comparison import compare
from plural_runner.results.leaderboard import rank
from plural_runner.results.records import GatewayUsage, Usage
from plural_runner.results.sheets import pool, sheets
from tests.support.data import public_data
from tests.support.processes import plural, write_files
from tests.support.scripted import ScriptedService, answering, on_a_thread, write_agent
from tests.support.sheets import records, sheet


def board(*runs):
    return rank(pool(runs))


def test_attempts_are_averaged_within_a_task_and_unscored_ones_never_help():
    [result] = aggregates(*records(acme=[(1, 1, 1, 1), (0, None, None, None)]))
    assert (result.mean_score, result.mean_floor, result.coverage) == (0.5, 0.5, 5 / 8)
    [result] = aggregates(*records(acme=[(1, None), (1, 1)]))
    assert (result.mean_score, result.mean_floor, result.rank) == (1, 0.75, None)
    assert (result.pass_at_k, result.pass_hat_k) == ({"1": 0.75, "2": 1}, {"1": 0.75, "2": 0.5})


def test_repeating_the_same_answers_does_not_narrow_the_interval():
    assert (
        sheet([1, 0, 1]).estimate.interval
        == sheet([(1,) * 9, (0,) * 9, (1,) * 9]).estimate.interval
    )


def test_only_a_full_score_is_a_pass():
    assert aggregates(*records(acme=[0.99, 1]))[0].pass_at_k == {"1": 0.5}


def test_equal_means_share_a_rank_and_a_dodger_has_none():
    job = records(dodger=[1, 1, None], a=[0.1, 0.2, 0.3], b=[0.2, 0.2, 0.2], c=[0, 0, 0])
    ranks = {each.agent_name: each.rank for each in aggregates(*job)}
    assert ranks == {"a": 1, "b": 1, "c": 3, "dodger": None}
    assert list(ranks)[2:] == ["c", "dodger"]


def test_a_job_that_has_recorded_nothing_still_has_aggregates():
    job, tasks, _ = records(acme=[1, 1], tags=[["x"], None])
    [result] = aggregates(job, tasks, [])
    assert (result.count, result.coverage, result.mean_floor) == (2, 0, 0)
    assert result.mean_score is result.interval is result.latency is result.self_reported is None


def test_tags_metrics_latency_and_usage_are_summed_up():
    job, tasks, trials = records(acme=[(1, 1), (0, None)], tags=[["a", "b"], ["b"]])
    details = [
        {"seconds": 1, "metrics": {"v.m": 1}, "usage": Usage(prompt_tokens=5, cost_usd=0.5)},
        {"seconds": 2, "metrics": {"v.m": 3}, "usage": Usage(prompt_tokens=7)},
        {"seconds": 6, "metrics": {"v.m": 10}, "gateway": GatewayUsage(calls=2)},
        {"seconds": 600, "gateway": GatewayUsage(calls=1)},
    ]
    trials = [evolve(trial, **more) for trial, more in zip(trials, details, strict=True)]
    [result] = aggregates(job, tasks, trials)
    tags = {tag: (each.tasks, each.mean_floor) for tag, each in result.by_tag.items()}
    assert tags == {"a": (1, 1), "b": (2, 0.5)}
    assert (result.metrics, result.latency.median, result.latency.mean) == ({"v.m": 6}, 2, 3)
    usage = result.self_reported
    assert (usage.trials, usage.prompt_tokens, usage.completion_tokens) == (2, 12, None)
    assert (usage.cost_usd, usage.cost_usd_per_trial, result.gateway.calls) == (0.5, 0.5, 3)


def test_runs_are_pooled_rather_than_the_best_picked():
    steady, lucky = board(sheet([1] * 4), sheet([0] * 4), sheet([1, 1, 1, 0], "steady"))
    assert (steady.agent_name, lucky.mean_score, lucky.count, lucky.rank) == ("steady", 0.5, 8, 2)


def test_each_release_has_its_own_row():
    rows = board(sheet([0, 1], version="1"), sheet([1, 1], version="2"))
    assert [(each.version, each.mean_score) for each in rows] == [("2", 1), ("1", 0.5)]


def test_a_rescored_episode_counts_once_with_its_latest_score():
    job, tasks, trials = records(acme=[1, 0, 0])
    again = evolve(job, job_id=job.job_id + "b", rescored_from=job.job_id)
    # The rescore was stopped before the last Trial.
    rescored = sheets(again, tasks, [evolve(trial, score=1) for trial in trials[:2]])
    [row] = board(*rescored, *sheets(job, tasks, trials))
    assert (row.count, row.mean_score, row.rank) == (3, approx(2 / 3), 1)


def test_part_of_an_exam_never_outranks_a_whole_run():
    whole, part = board(sheet([1] * 9, "part", exam_size=10), sheet([1] + [0] * 9, "whole"))
    assert (whole.agent_name, whole.rank, whole.p_vs_next) == ("whole", 1, None)
    assert (part.rank, part.coverage, part.tasks) == (None, 0.9, 9)


def test_running_the_easy_tasks_again_gives_them_no_more_weight():
    [row] = board(sheet([1, 0, 0, 0]), sheet([(1,) * 50], exam_size=4))
    assert (row.mean_score, row.rank) == (0.25, 1)


def test_a_later_run_makes_up_for_an_outage_but_not_for_a_dodged_task():
    assert board(sheet([None, None]), sheet([1, 0]))[0].rank == 1
    assert board(sheet([1, None]), sheet([1, None]))[0].rank is None
    assert board(sheet([(1, 1), (1, None)]))[0].rank is None


def test_a_run_that_scored_nothing_neither_undoes_a_whole_one_nor_hides_a_dodge():
    nothing = sheet([(None,) * 4] * 2)
    [row] = board(sheet([1, 1]), nothing)
    assert (row.rank, row.mean_floor) == (1, 1)
    [row] = board(sheet([1], exam_size=2), nothing)
    assert (row.rank, row.mean_floor) == (None, 0.5)


def test_trying_one_task_again_leaves_the_verdict_as_it_was():
    for ahead, behind, tied in (
        ([1] * 40, [0.95] * 40, False),
        ([1] * 20, [1] * 15 + [0] * 5, True),
    ):
        runs = sheet(ahead, "a"), sheet(behind, "b")
        again = sheet([1], "a", exam_size=len(ahead))
        assert [board(*runs)[0].tied_with_next, board(*runs, again)[0].tied_with_next] == [tied] * 2


def test_a_job_under_way_does_not_cost_a_revision_its_rank():
    job, tasks, trials = records(acme=[(1, 1), (1, 1)])
    assert board(sheet([1, 0]), *sheets(job, tasks, trials[:1]))[0].rank == 1


def test_neighbours_that_cannot_be_told_apart_are_marked():
    rows = board(sheet([1] * 20, "a"), sheet([1] * 18 + [0] * 2, "b"), sheet([0] * 20, "c"))
    assert [each.tied_with_next for each in rows] == [True, False, False]
    assert rows[0].p_vs_next == approx(0.5)


def test_a_comparison_pairs_shared_tasks_and_counts_unscored_as_zero():
    found = compare(sheet([1, None, 0.5, 1, 1]), sheet([0, 1, 0.25, 1]))
    assert (found.tasks, found.a.unpaired, found.a_better, found.b_better) == (4, 1, 2, 1)
    assert (found.difference, found.a.mean_floor, found.a.coverage) == (0.0625, 0.625, 0.75)
    assert [flip.task for flip in found.flipped] == ["t0", "t1", "t2"]
    assert (found.method, found.significant) == ("sign_flip", False)


def test_summing_up_a_job_imports_no_numerical_or_xml_library():
    code = "import sys, plural_runner.cli.results; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "scipy", "statistics", "xml"} & set(loaded)


def test_replaying_tau_bench_gives_the_published_pass_rates(project):
    episodes = json.loads(
        gzip.decompress(public_data("tau-airline/gpt-4o-airline.json.gz").read_bytes())
    )
    rewards = {(str(each["task_id"]), each["trial"]): each["reward"] for each in episodes}
    rows = [json.dumps({"id": f"{n}", "key": "solved"}) for n in range(50)]
    cases = "cases: {file: cases.jsonl, instructions: id, expected: key, verifiers: [exact]}\n"
    files = {"benchmark.yaml": f"name: tau\n{cases}", "cases.jsonl": "\n".join(rows)}
    write_files(project / "benchmarks/tau", files)
    asked = Counter()

    def replay(task):
        asked[task["instructions"]] += 1
        return "solved" if rewards[task["instructions"], asked[task["instructions"]] - 1] else "no"

    with on_a_thread(ScriptedService(answering(replay))) as service:
        write_agent(project, service.url)
        done = plural("run", "--benchmark", "tau", "--agent", "vendor", "--attempts", 4, "--json")
    [result] = json.loads(done.stdout)["aggregates"]
    assert [round(x, 3) for x in result["pass_hat_k"].values()] == [0.420, 0.273, 0.220, 0.200]
    assert [round(x, 3) for x in result["pass_at_k"].values()] == [0.420, 0.567, 0.660, 0.720]
    assert ["pass^2", "0.273"] in map(str.split, plural("job", "show", "latest").stdout.split("\n"))


def test_comparing_two_gsm8k_systems_gives_the_exact_mcnemar_p(project):
    lines = public_data("gsm8k/example_model_solutions.jsonl").read_text().splitlines()
    solutions = {each["question"].strip(): each for each in map(json.loads, lines)}
    cases = (
        "cases: {file: test.jsonl, instructions: question, expected: answer, verifiers: [number]}"
    )
    files = {"test.jsonl": public_data("gsm8k/test.jsonl").read_bytes()}
    write_files(project / "benchmarks/gsm8k", {**files, "benchmark.yaml": f"name: gsm8k\n{cases}"})
    systems = ["6b_verification", "175b_finetuning"]

    async def replay(caller):
        recorded = solutions[caller.task["instructions"].strip()]
        return {"response": recorded[caller.http_request.query_string]["solution"]}

    with on_a_thread(ScriptedService(replay)) as service:
        for name in systems:
            write_agent(project, f"{service.url}?{name}", name)
        plural("run", "--benchmark", "gsm8k", *(f"--agent={name}" for name in systems))
    [found] = json.loads(plural("compare", *systems, "--json").stdout)["comparisons"]
    assert (found["a_better"], found["b_better"], round(found["p"], 5)) == (209, 152, 0.00315)
    assert (found["method"], len(found["flipped"])) == ("mcnemar", 361)
    assert found["difference"] == approx((515 - 458) / 1319)
    assert "p = 0.00315" in plural("compare", *systems).stdout
