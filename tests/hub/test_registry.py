"""From a vendor's `external register` to the team's `agent pull`."""

import json

import pytest
import trustme

from plural.external import serve
from plural.protocol import signing
from plural.protocol.errors import InputError
from plural.protocol.hub import Registration
from plural_runner.hub.pull import pull
from plural_runner.project.agents import load_agent
from tests.support.hub_data import registration
from tests.support.hubs import invoke
from tests.support.processes import write_files
from tests.support.scripted import write_agent
from tests.support.serving import served


def register(hub, name="vendor", **changes):
    return hub.api("PUT", f"/api/v1/agents/{name}", registration(**changes))


def files_in(project):
    return {str(f.relative_to(project)): f.read_bytes() for f in project.rglob("*") if f.is_file()}


def test_a_vendor_registers_and_checks_and_the_team_reaches_its_private_certificate(
    exported, project, tmp_path, monkeypatch
):
    authority, key = trustme.CA(), signing.new_key()
    issued = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()
    bundle = authority.private_key_pem.bytes() + authority.cert_pem.bytes()
    write_files(tmp_path, {"service.pem": issued, "ca.pem": bundle})
    monkeypatch.setenv("PLURAL_AGENT_CONFIG", str(config := tmp_path / "plural-agent.yaml"))
    monkeypatch.setenv("PLURAL_API_KEY", exported.key("agent", agent="bot"))
    monkeypatch.setenv("PLURAL_SIGNING_KEY", key)
    invoke("external", "init", "bot", "--model", "acme/bot", "--url", "https://127.0.0.1:1")
    with served(serve.app(lambda episode, run: "hi"), pem=tmp_path / "service.pem") as url:
        text = config.read_text().replace("https://127.0.0.1:1", url)
        config.write_text(text.replace("ca_bundle: null", "ca_bundle: ca.pem"))
        assert "isn't registered" in invoke("external", "check", code=1).stdout
        assert "is now registered in default" in invoke("external", "register").stdout
        assert "was already" in invoke("external", "register").stdout
        assert f"Production traces go to {exported.url}" in invoke("external", "check").stdout

        monkeypatch.setenv("PLURAL_API_KEY", exported.key("viewer"))
        assert "plural secret set BOT_SIGNING_KEY" in invoke("agent", "pull", "bot").stdout
        monkeypatch.setenv("BOT_SIGNING_KEY", key)
        invoke("agent", "test", "bot")
    assert (project / "agents/bot/ca.pem").read_bytes() == authority.cert_pem.bytes()
    assert "up to date" in invoke("agent", "pull", "bot").stdout


def test_only_a_new_version_or_address_adds_a_revision(hub):
    changes = [{}, {"model": "m"}, {"version": "2"}, {"url": "https://b.example?k=hid"}, {}]
    replies = [register(hub, **change).json for change in changes]
    assert [reply["created"] for reply in replies] == [True, False, True, True, False]
    assert hub.api("GET", "/api/v1/agents/vendor").json["latest"] == registration()
    page = hub.visitor().read("/agents/vendor")
    assert all(reply["revision"] in page for reply in replies)
    assert "https://b.example?k=…" in page


def test_a_faulty_registration_is_refused_by_its_field(hub):
    private_key = trustme.CA().private_key_pem.bytes().decode()
    for field, value in [
        ("url", "http://agents.example.com"),
        ("url", "https://me:pass@agents.example.com"),
        ("signing_key", "PLURAL_API_KEY"),
        ("version", "1\nendpoint: x"),
        ("model", "\x1b[2J"),
        ("ca_bundle", private_key),
        ("ca_bundle", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
    ]:
        reply = register(hub, **{field: value})
        assert (reply.status, reply.json["error"].split()[0]) == (422, field)
    assert register(hub, ".hidden").status == 422
    assert hub.api("GET", "/api/v1/agents").json == {"agents": []}


def test_pull_shows_what_changed_and_writes_only_the_agents_folder(exported, project):
    before = files_in(project)
    register(exported, model="a: {b} #c", endpoint="https://models.example", api_key="OUR_KEY")
    assert 'Did you mean "vendor"' in invoke("agent", "pull", "vendr", fails=True)
    invoke("agent", "pull", "vendor")
    assert files_in(project).keys() - before.keys() == {"agents/vendor/agent.yaml"}
    agent = load_agent(project, "vendor")
    assert (agent.model, agent.external.version, agent.endpoint) == ("a: {b} #c", "1.0", "")

    register(exported, model="a: {b} #c", version="1.10")
    assert "1.0 -> 1.10" in invoke("agent", "pull", "vendor", "--dry-run").stdout
    changes = json.loads(invoke("agent", "pull", "vendor", "--json").stdout)["changes"]
    assert changes == [{"field": "version", "before": "1.0", "after": "1.10"}]
    assert load_agent(project, "vendor").external.version == "1.10"


@pytest.mark.parametrize(
    ("name", "secret", "reason"),
    [
        ("vendor", "AWS_SECRET_ACCESS_KEY", "doesn't end in _SIGNING_KEY"),
        ("vendor", "TEST_SIGNING_KEY", 'Agent "rival" uses'),
        ("vendor", "test_SIGNING_KEY", 'Agent "rival" uses'),
        ("vendor", "MODEL_SIGNING_KEY", 'Agent "baseline" uses'),
        ("baseline", "VENDOR_SIGNING_KEY", "isn't an External Agent"),
        ("Rival", "VENDOR_SIGNING_KEY", "the same folder"),
        ("linked", "VENDOR_SIGNING_KEY", "is a link"),
        ("../up", "VENDOR_SIGNING_KEY", "must start with a letter"),
    ],
)
def test_pull_refuses_to_hand_over_what_is_anothers(project, tmp_path, name, secret, reason):
    write_agent(project, "https://rival.example", "rival")
    baseline = "model: m\nendpoint: https://models.example/v1\napi_key: MODEL_SIGNING_KEY\n"
    write_files(project, {"agents/baseline/agent.yaml": baseline})
    (project / "agents/linked").symlink_to(tmp_path)
    before = files_in(project)
    with pytest.raises(InputError, match=reason):
        pull(project, name, Registration(**registration(signing_key=secret)))
    assert files_in(project) == before


def test_pull_warns_of_a_secret_that_holds_a_key_already(exported, monkeypatch):
    register(exported)
    monkeypatch.setenv("VENDOR_SIGNING_KEY", signing.new_key())
    assert "is set already" in invoke("agent", "pull", "vendor").stderr
    assert invoke("agent", "pull", "vendor").stderr == ""
