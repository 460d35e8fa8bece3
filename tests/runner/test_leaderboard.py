from pytest import approx

from plural import Job
from plural_runner.project.loader import Project
from plural_runner.results.scorecard import scorecard_of
from tests.support.quiz import TASKS


def rows(board):
    return [(x["agent_name"], x["version"], x["rank"], x["count"]) for x in board["standings"]]


def test_the_leaderboard_pools_the_jobs_of_one_exam(quiz, cli):
    quiz.vendor("acme", 18)
    quiz.vendor("globex", 16)
    quiz.vendor("sampler", 5)
    first = quiz.run("acme", "globex")
    Job(Project().benchmark("quiz")).rescore(first.job_id)
    quiz.run("sampler", limit=5)
    quiz.vendor("acme", 16)
    quiz.run("acme")
    quiz.vendor("acme", 2, version="2.0")
    quiz.run("acme")
    board = cli("leaderboard", "quiz", "--json").json
    assert rows(board) == [
        ("acme", "1.0", 1, 40),
        ("globex", "1.0", 2, 20),
        ("acme", "2.0", 3, 20),
        ("sampler", "1.0", None, 20),
    ]
    assert board["standings"][0]["mean_score"] == approx(0.85)
    lines = cli("leaderboard", "quiz").stdout.splitlines()
    assert "can't be told apart" in lines[3] and "ahead" in lines[4] and "External" in lines[3]
    assert "5 of 20" in cli("job", "list").stdout

    quiz.write(TASKS.replace("float(right)", "right / 2"))
    quiz.run("globex")
    changed = cli("leaderboard", "quiz", "--json").json
    assert rows(changed) == [("globex", "1.0", 1, 20)]
    assert list(changed["other_exams"]) == [board["exam_hash"]]
    earlier = cli("leaderboard", "quiz", "--exam", board["exam_hash"][:12], "--json").json
    assert earlier["standings"] == board["standings"]
    assert 'Did you mean "quiz"?' in cli("leaderboard", "quizz", code=2).stderr
    assert "no unchanged Task" in cli("compare", "latest", first.job_id, code=2).stderr
    assert "never run the same exam" in cli("compare", "latest", "acme", code=2).stderr


def test_rescoring_an_old_release_again_and_again_never_makes_it_the_latest(quiz, cli):
    def rescore(result, share):
        quiz.write(TASKS.replace("float(right)", f"right * {share}"))
        return Job(Project().benchmark("quiz")).rescore(result.job_id)

    quiz.vendor("acme", 18)
    old = quiz.run("acme")
    quiz.vendor("acme", 5, version="2.0")
    new = quiz.run("acme")
    between = rescore(old, 0.5)
    rescore(new, 0.25)
    again = rescore(between, 0.25)
    standings = cli("leaderboard", "quiz", "--json").json["standings"]
    assert [each["last_run"] for each in standings] == [old.job_id, new.job_id]
    [found] = cli("compare", "acme", "acme@1.0", "--json").json["comparisons"]
    assert found["a"]["version"] == "2.0"
    assert scorecard_of(again.sheets()[0], issued_at="").rescored_from == old.job_id


def test_compare_takes_agents_releases_and_jobs(quiz, cli):
    quiz.vendor("acme", 18)
    quiz.vendor("globex", 16)
    old = quiz.run("acme", "globex")
    quiz.vendor("acme", 5, version="2.0")
    new = quiz.run("acme", "globex")

    def compared(*arguments):
        return [
            (x["a"]["agent_name"], x["b"]["agent_name"], x["a_better"], x["b_better"])
            for x in cli("compare", *arguments, "--json").json["comparisons"]
        ]

    assert compared("acme", "globex") == [("acme", "globex", 0, 11)]
    assert compared("acme@1.0", "acme@2.0", "--benchmark", "quiz") == [("acme", "acme", 13, 0)]
    assert compared("latest", old.directory) == [
        ("acme", "acme", 0, 13),
        ("globex", "globex", 0, 0),
    ]
    assert compared(f"{old.job_id}:acme", f"{new.job_id}:globex") == [("acme", "globex", 2, 0)]
    shown = cli("compare", "acme@2.0", "acme@1.0").stdout
    assert "B, acme 1.0, scores higher" in shown and "And 3 more" in shown
    assert "question-17" in cli("compare", "acme@2.0", "acme@1.0", "--all").stdout
    assert "nothing to pair on the other side: globex" in cli("compare", old.job_id, "acme").stderr
    for wrong, meant in [("acmee", "acme"), ("acme@2.1", "acme@2.0"), ("latest:acm", "acme")]:
        assert f'Did you mean "{meant}"?' in cli("compare", wrong, "globex", code=2).stderr
