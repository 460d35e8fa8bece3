import json
import subprocess
import sys

from plural.protocol import scorecard

WITHOUT_EITHER_HALF = """
import sys
sys.modules["plural_runner"] = sys.modules["plural_external"] = None
from plural.cli import plural
plural()
"""


def test_a_vendor_can_show_its_totals_and_nothing_else(quiz, project, cli):
    quiz.vendor("acme", 8, otherwise="crash")
    quiz.vendor("rival", 20)
    result = quiz.run("acme", "rival", limit=10)
    sign = ("job", "scorecard", "latest", "--agent", "acme")
    assert "plural scorecard keygen" in cli(*sign, code=2).stderr
    public = cli("scorecard", "keygen").stdout
    assert cli("scorecard", "key").stdout == public
    assert "Only a part" in cli(*sign, "--output", "acme.json").stderr
    text = (project / "acme.json").read_text()
    # The signature is random letters, which may spell anything.
    said = text.replace(json.loads(text)["signature"], "")
    for private in ("hidden-key", "wanted", "question", "rival", "rank", "odd", "127.0", "_sk_"):
        assert private not in said

    (project / "team.pub").write_text(public)
    card = cli("scorecard", "verify", "acme.json", "--key", "team.pub", "--json").json["scorecard"]
    assert card["benchmark"] == {"name": "quiz", "hash": result.job.exam_hash, "tasks": 20}
    assert card["agent"]["revision"] == result.job.agents[0].revision
    figures = [card["results"][name] for name in ("share_run", "coverage", "mean_floor")]
    assert figures == [0.5, 0.8, 0.8]
    verify = ["scorecard", "verify", "acme.json", "--key", public.strip()]
    shown = subprocess.check_output([sys.executable, "-c", WITHOUT_EITHER_HALF, *verify], text=True)
    assert "only 10 of 20 Tasks" in shown and "8 of 10 Trials" in shown

    forged = json.loads(text)
    forged["scorecard"]["results"]["share_run"] = 1
    (project / "acme.json").write_text(json.dumps(forged))
    assert cli(*verify, "--json", code=1).json["genuine"] is False
    assert 'Did you mean "acme"?' in cli(*sign[:-1], "acm", code=2).stderr


def test_a_rescore_does_not_make_an_old_result_look_fresh(quiz, cli):
    quiz.vendor("acme", 8)
    first = quiz.run("acme").job
    cli("scorecard", "keygen")
    cli("job", "rescore", "latest")
    card = json.loads(cli("job", "scorecard", "latest", "--agent", "acme").stdout)["scorecard"]
    assert (card["rescored_from"], card["ran_at"][:19]) == (first.job_id, first.created_at[:19])
    assert card["ran_at"][20:23] == first.job_id[16:19]


def test_the_key_is_stored_encrypted_never_replaced_and_can_move_to_ci(project, cli, monkeypatch):
    public = cli("scorecard", "keygen").stdout
    assert "already set" in cli("scorecard", "keygen", code=2).stderr
    private = cli("scorecard", "key", "--private").stdout
    store = project / ".plural/secrets.json"
    assert private.strip() not in store.read_text()
    store.unlink()
    monkeypatch.setenv(scorecard.KEY_VARIABLE, private)
    assert cli("scorecard", "key").stdout == public
    monkeypatch.setenv(scorecard.KEY_VARIABLE, private[:-5])
    assert private[10:30] not in cli("scorecard", "key", code=2).stderr
