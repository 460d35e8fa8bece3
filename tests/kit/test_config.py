import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from plural.external import Tracer, tracer
from plural.protocol.errors import InputError
from plural_external import config
from plural_external.tracing.tracer import episode_tracer
from tests.support.processes import plural
from tests.support.tracing import episode_run, facts, said, valid

pytestmark = pytest.mark.usefixtures("collector")

AGENT = "agent:\n  name: bot\n"


def load(text):
    Path(config.FILE_NAME).write_bytes(text if isinstance(text, bytes) else text.encode())
    return config.load()


def test_init_writes_every_field_with_a_comment_and_never_overwrites():
    url = "https://agents.acme.dev/plural"
    plural("external", "init", "support-bot", "--model", "acme/support-v3", "--url", url)
    text = Path(config.FILE_NAME).read_text()
    captured = "messages system_prompt reasoning tool_arguments tool_results usage metadata"
    assert YAML(typ="safe").load(text) == {
        "agent": {
            "name": "support-bot",
            "version": "0.1.0",
            "model": "acme/support-v3",
            "url": url,
            "signing_key": "SUPPORT_BOT_SIGNING_KEY",
            "ca_bundle": None,
        },
        "plural": {"api_key": "PLURAL_API_KEY", "project": None, "api_url": None},
        "tracing": {
            "enabled": True,
            "production": True,
            "sample_rate": 1.0,
            "flush": "end",
            "capture": dict.fromkeys(captured.split(), True),
            "redact": [],
            "max_trace_bytes": 4000000,
            "tags": {},
        },
    }
    lines = [line.strip() for line in text.splitlines()]
    assert all(lines[n - 1][0] == "#" for n, line in enumerate(lines) if line and line[0] != "#")
    assert config.load().tracing == config.TracingConfig()

    assert "--force" in plural("external", "init", "other", code=2).stderr
    assert Path(config.FILE_NAME).read_text() == text
    plural("external", "init", "007", "--version", "1.10", "--model", "a: b #c", "--force")
    agent = config.load().agent
    assert (agent.name, agent.version, agent.model) == ("007", "1.10", "a: b #c")


@pytest.mark.parametrize("version", ["1.10", "1.0", "010", "2027-01-02", "no", "1e3"])
def test_version_stays_as_it_was_typed(version):
    assert load(f"{AGENT}  version: {version}\n").agent.version == version


@pytest.mark.parametrize(
    ("lines", "line", "advice"),
    [
        ("tracing:\n  capture:\n    tool_result: false", 5, 'Did you mean "tool_results"?'),
        ('tracing:\n  capture:\n    tool_results: "false"', 5, "true or false"),
        ("tracing:\n  capture:\n    tool_results: no", 5, "true or false"),
        ("tracing:\n  capture:\n    tool_results:", 5, "true or false"),
        ("tracing:\n  capture: [messages]", 4, "a mapping"),
        ("tracing:\n  capture: none", 4, "a mapping"),
        ("tracng:\n  enabled: false", 3, 'Did you mean "tracing"?'),
        ("capture:\n  messages: false", 3, "isn't a known field"),
        ("tracing:\n  redact:\n    - ok\n    - '(open'", 6, "isn't a regular expression"),
        ("tracing:\n  redact: secret", 4, "a list"),
        ("tracing:\n  redact:\n    - |\n      \\d+", 5, "ends in a line break"),
        ("tracing:\n  redact:\n    - \\d+\n      - card", 5, "runs on into the next line"),
        ("tracing:\n  redact:\n    - \u2018\\d+\u2019", 5, "marks around it"),
        ("tracing:\n  redact:\n    - r'\\d+'", 5, "marks around it"),
        ("tracing:\n  redact:\n    - /\\d+/g", 5, "marks around it"),
        ("tracing:\n  redact: ['']", 4, "is empty"),
        ('tracing:\n  redact: ["\\d+"]', 4, "single quotes"),
        ('tracing:\n  redact: ["\\bsecret\\b"]', 4, "single quotes"),
        ("tracing:\n  sample_rate: 50", 4, "from 0 to 1"),
        ("tracing:\n  sample_rate: nan", 4, "a number"),
        ("tracing:\n  sample_rate: true", 4, "a number"),
        ("tracing:\n  flush: steps:0", 4, "steps:COUNT"),
        ("tracing:\n  flush: always", 4, "interval:SECONDS"),
        ("tracing:\n  max_trace_bytes: 1.9", 4, "a whole number"),
        ("tracing:\n  max_trace_bytes: 10", 4, "from 1000"),
        ("tracing:\n  enabled: true\n  enabled: false", 5, "appears twice"),
        ("tracing:\n  redact: &a [*a]", 4, "aliases"),
        ("tracing:\n  tags: " + "[" * 5000, 4, "nested"),
        ("  url: http://agents.acme.dev", 3, "https"),
        ("  signing_key: PLURAL_SIGNING_KEY", 3, "can't start with PLURAL_"),
        ("plural:\n  api_url: http://hub.acme.dev", 4, "https"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_mistake_stops_start_up_with_its_line_and_a_fix(lines, line, advice):
    Path(config.FILE_NAME).write_text(f"{AGENT}{lines}\n")
    with pytest.raises(InputError, match=f"^plural-agent.yaml, line {line}: ") as caught:
        tracer()
    assert advice in str(caught.value)


@pytest.mark.parametrize("lines", ["  signing_key: whsec_SECRET", "plural:\n  api_key: pk_SECRET"])
def test_key_pasted_in_place_of_a_name_is_refused_and_not_shown(lines):
    with pytest.raises(InputError, match="never") as caught:
        load(AGENT + lines)
    assert "SECRET" not in str(caught.value)


def test_empty_file_asks_for_the_agent():
    with pytest.raises(InputError, match="agent is missing"):
        load("")


def test_file_saved_on_windows_with_sections_commented_out_loads():
    text = f"\ufeff{AGENT}plural:\ntracing:\n  capture:\n  redact:\n  # - x\n  tags:\n"
    assert load(text.replace("\n", "\r\n")) == load(AGENT)


def test_config_path_comes_from_the_environment_and_anchors_the_ca_bundle(monkeypatch, tmp_path):
    monkeypatch.setenv("PLURAL_AGENT_CONFIG", str(tmp_path / "etc/bot.yaml"))
    with pytest.raises(InputError, match=r"Can't read .*bot\.yaml"):
        episode_tracer()
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/bot.yaml").write_text(f"{AGENT}  ca_bundle: ca.pem\n")
    assert tracer().config.agent.ca_bundle == str(tmp_path / "etc/ca.pem")
    assert tracer() is tracer() is episode_tracer()


def test_misnamed_file_is_not_passed_over():
    Path("plural-agent.yml").write_text(AGENT)
    with pytest.raises(InputError, match="Rename it"):
        episode_tracer()


def test_code_beats_the_environment_which_beats_the_file(collector, monkeypatch):
    settings = {"ENABLED": "true", "PRODUCTION": "1", "SAMPLE_RATE": "1", "FLUSH": "steps:99"}
    for name, value in settings.items():
        monkeypatch.setenv(f"PLURAL_TRACE_{name}", value)
    monkeypatch.setenv("PLURAL_AGENT_VERSION", "2.10")
    monkeypatch.setenv("PLURAL_API_URL", collector.url)
    load(
        f"{AGENT}  version: 1\ntracing:\n  enabled: false\n  production: false\n"
        "  sample_rate: 0\n  capture: {messages: false}"
    )
    assert tracer().config.tracing.flush == "steps:99"
    with tracer().run("Hello.", flush="steps:1", capture={"messages": True}) as run:
        run.tool("look")
        tracer().flush(60)
        assert facts(collector.traces[0])["status"] == "in_progress"
    tracer().run("Hello.").finish()
    changed, usual = collector.finished(tracer())
    assert (said(changed)[0], said(usual)[0]) == (("user", "Hello."), ("user", ""))
    assert changed["agent"]["version"] == tracer().agent_version == "2.10"


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("PLURAL_TRACE_ENABLED", "flase", "true or false"),
        ("PLURAL_TRACE_SAMPLE_RATE", "10%", "a number"),
        ("PLURAL_TRACE_SAMPLE_RATE", "nan", "from 0 to 1"),
        ("PLURAL_TRACE_FLUSH", "5", "interval:SECONDS"),
        ("PLURAL_TRACING_ENABLED", "false", 'Did you mean "PLURAL_TRACE_ENABLED"?'),
        ("PLURAL_API_URL", "hub.acme.dev", "whole address"),
    ],
)
def test_mistyped_override_stops_start_up(monkeypatch, name, value, advice):
    load(AGENT)
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as caught:
        Tracer()
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    "override", [{"capture": {"tool_result": False}}, {"capture": {"usage": "false"}}, {"flush": 5}]
)
def test_mistyped_override_of_one_run_is_refused(collector, override):
    with pytest.raises(InputError, match=next(iter(override))):
        collector.tracer().run(**override)


def test_production_tracing_names_the_missing_key_and_episodes_need_none():
    load(f"{AGENT}plural:\n  api_key: ACME_PLURAL_KEY\n")
    with pytest.raises(InputError, match=r"ACME_PLURAL_KEY isn't set.*production: false"):
        Tracer()
    load(f"{AGENT}plural:\n  api_key: ACME_PLURAL_KEY\ntracing:\n  production: false")
    assert Tracer().run().document() is None
    assert episode_run(Tracer()).document()


def test_without_a_file_only_episodes_are_traced_and_prompts_stay_private():
    with pytest.raises(InputError, match="plural external init"):
        tracer()
    assert episode_tracer().agent_version is None
    assert episode_tracer().run().document() is None
    run = episode_run(episode_tracer())
    with run.activate(), tracer().run() as inner:
        inner.llm(messages=[{"role": "system", "content": "Hush."}], output="Hi.", reasoning="Hm.")
    trace = valid(run.document())
    assert said(trace) == [("user", "Do the task."), ("system", ""), ("agent", "Hi.")]
    assert b"Hm." not in run.document()


def test_importing_the_tracer_loads_nothing_heavy():
    script = "import sys; from plural.external import tracer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "asyncio", "attrs", "cattrs", "ruamel.yaml", "starlette"} & set(loaded)


@pytest.mark.parametrize("pattern", [r"/home/\w+/", r"/patients/\d+/img", "\u201c[^\u201d]+\u201d"])
def test_pattern_for_a_path_or_a_quotation_is_taken(pattern):
    assert load(f"{AGENT}tracing:\n  redact:\n    - '{pattern}'\n").tracing.redact == [pattern]
