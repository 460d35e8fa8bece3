import json
from pathlib import Path

import pytest
import trustme
from click.testing import CliRunner
from starlette.responses import Response

from plural.external import serve
from plural.protocol import signing
from plural.protocol.errors import PluralError
from plural_external.cli import commands
from tests.support.processes import free_port, plural
from tests.support.serving import KEY, served
from tests.support.tracing import API_KEY


@pytest.fixture(autouse=True)
def environment(collector, monkeypatch):
    monkeypatch.setenv("PLURAL_API_URL", collector.url)
    monkeypatch.setenv("PLURAL_SIGNING_KEY", KEY)


def external(*arguments):
    return CliRunner().invoke(commands, ["external", *arguments], catch_exceptions=False)


def configure(url="https://agents.example.com/plural", more=""):
    Path("plural-agent.yaml").write_text(
        f"agent:\n  name: support-bot\n  version: 1.10\n  model: acme/v3\n  url: {url}\n{more}"
    )


def failures():
    done = external("check", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == (0 if report["ok"] else 1)
    return {one["name"]: one["detail"] for one in report["checks"] if not one["ok"]}


def test_vendor_registers_and_checks_a_service_with_a_private_certificate(collector):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    Path("ca.pem").write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    with served(serve.app(lambda episode, run: ""), pem="server.pem") as url:
        configure(url)
        assert "certificate isn't trusted" in failures()["ping"]
        configure(url, "  ca_bundle: ca.pem\n")
        assert "plural external register" in failures()["registration"]
        registered = plural("external", "register").stdout
        checked = plural("external", "check").stdout

    agent = collector.agents["support-bot"]
    assert (agent.version, agent.model, agent.url) == ("1.10", "acme/v3", url)
    assert agent.ca_bundle == authority.cert_pem.bytes().decode()
    assert "plural secret set SUPPORT_BOT_SIGNING_KEY" in registered
    assert f"Production traces go to {collector.url}." in checked
    assert API_KEY not in checked + registered


def test_register_adds_a_revision_only_when_the_release_changed(monkeypatch):
    configure()
    first, again = (json.loads(external("register", "--json").stdout) for _ in range(2))
    assert (first["created"], again["created"]) == (True, False)
    assert "was already registered" in external("register").stdout
    monkeypatch.setenv("PLURAL_AGENT_VERSION", "2")
    configure(f"http://127.0.0.1:{free_port()}")
    assert "another version and url" in failures()["registration"]
    assert json.loads(external("register", "--json").stdout)["revision"] != first["revision"]


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"PLURAL_API_KEY": ""}, "PLURAL_API_KEY isn't set"),
        (
            {"PLURAL_API_KEY": "wrong"},
            r"401 \(That isn't a key of this hub\). Check PLURAL_API_KEY",
        ),
        ({"PLURAL_API_URL": "http://127.0.0.1:{port}"}, "Can't reach the hub"),
    ],
)
def test_register_says_what_to_fix(monkeypatch, change, advice):
    configure()
    for name, value in change.items():
        monkeypatch.setenv(name, value.format(port=free_port()))
    with pytest.raises(PluralError, match=advice):
        external("register")


def test_register_needs_an_address_and_a_readable_bundle(collector):
    configure("null")
    with pytest.raises(PluralError, match=r"agent\.url isn't set"):
        external("register")
    configure(more="  ca_bundle: missing.pem\n")
    with pytest.raises(PluralError, match=r"missing\.pem"):
        external("register")
    assert collector.paths == []


def test_check_reports_every_fault_at_once(monkeypatch):
    assert "plural external init" in failures()["config"]
    with served(serve.app(lambda episode, run: "", key=signing.new_key())) as url:
        configure(url)
        monkeypatch.delenv("PLURAL_API_KEY")
        found = failures()
    assert list(found) == ["api_key", "registration", "ping"]
    assert "the same PLURAL_SIGNING_KEY" in found["ping"]


def test_check_fails_a_service_that_takes_any_signature():
    async def careless(scope, receive, send):
        if scope["type"] == "http":
            await Response(status_code=202)(scope, receive, send)

    with served(careless) as url:
        configure(url, "tracing: {production: false}")
        assert "wrong signature" in failures()["ping"]
        assert "Production runs aren't traced" in external("check").stdout
