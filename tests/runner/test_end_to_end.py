"""A team and a vendor as two real processes, through the commands that they would type."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
import trustme

from tests.support.data import public_data
from tests.support.doors import DRAWING, TASKS
from tests.support.processes import free_port, listening, plural, uvicorn, write_files
from tests.support.scripted import KEY, ScriptedService, answering, on_a_thread, write_agent

SERVICE = """
from fastapi import BackgroundTasks, FastAPI, HTTPException, Request, Response
from plural.external import Episode, SignatureError, verify_request

app = FastAPI()

def work(episode):
    count = episode.read("task-resources/A-201.pdf").count(b"(D")
    episode.act("submit", doors=count)
    assert episode.done
    call = {"tool_call_id": "1", "function_name": "submit", "arguments": {"doors": count}}
    step = {"step_id": 1, "source": "agent", "message": f"{count}\\x1b[2J", "tool_calls": [call]}
    agent = {"name": "takeoff", "version": "1"}
    episode.trace({"schema_version": "ATIF-v1.8", "agent": agent, "steps": [step]})
    episode.finish(f"{count}\\x1b[2J")

@app.post("/plural")
async def take(request: Request, later: BackgroundTasks):
    try:
        message = verify_request(await request.body(), request.headers)
    except SignatureError:
        raise HTTPException(401)
    if message.type == "episode.start":
        later.add_task(work, Episode(message))
    return Response(status_code=202)
"""


@pytest.fixture
def doors(project):
    write_files(project, {"tasks.py": TASKS, "drawings/A-201.pdf": DRAWING})
    write_files(project.parent, {"vendor/service.py": SERVICE})
    return project.parent / "vendor"


def run_doors(*flags, agent="takeoff", **options):
    done = plural(
        "run", "--task", "count-doors-a201", "--agent", agent, "--json", *flags, **options
    )
    result = json.loads(done.stdout)
    assert [(t["status"], t["score"], t["integrity"]) for t in result["trials"]] == [
        ("completed", 1, [])
    ]
    return result


def test_the_door_example_scores_over_http(doors, project):
    key = plural("agent", "key").stdout.strip()
    with uvicorn("service:app", cwd=doors, env={"PLURAL_SIGNING_KEY": key}) as port:
        plural("agent", "init", "takeoff", "--external", f"http://localhost:{port}/plural")
        plural("secret", "set", "TAKEOFF_SIGNING_KEY", input=key + "\n")
        assert "202 without TLS" in plural("agent", "test", "takeoff").stdout
        result = run_doors(cwd=project / "drawings")

    (aggregate,) = result["aggregates"]
    assert (aggregate["external"], aggregate["mean_score"], aggregate["rank"]) == (True, 1, 1)
    assert json.loads(plural("job", "show", result["job_id"], "--json").stdout) == result
    assert result["job_id"] in plural("job", "list").stdout
    trial_id = result["trials"][0]["trial_id"]
    assert Path(result["directory"], "trials", trial_id, "agent-trace.json").is_file()
    observed, own = plural("trial", "show", trial_id).stdout.split("Agent's own trace")
    assert "(External)" in observed and 'submit {"doors":12}' in observed and "noted" in observed
    assert "12\\x1b[2J" in own and "noted" not in own and "\x1b" not in observed + own


def test_the_door_example_scores_over_tls_with_a_private_ca(doors, project, tmp_path):
    authority, ca, pem, key = trustme.CA(), *(tmp_path / name for name in ("ca", "pem", "key"))
    authority.cert_pem.write_to_path(ca)
    issued = authority.issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path(pem)
    issued.private_key_pem.write_to_path(key)
    theirs = {"PLURAL_SIGNING_KEY": KEY, "PLURAL_CA_BUNDLE": str(ca)}
    ours = {"TAKEOFF_SIGNING_KEY": KEY, "DOUBTER_SIGNING_KEY": KEY}

    tls = ("--ssl-certfile", pem, "--ssl-keyfile", key)
    with uvicorn("service:app", *tls, cwd=doors, env=theirs) as port:
        url = f"https://localhost:{port}/plural"
        plural("agent", "init", "doubter", "--external", url)
        assert "external.ca_bundle" in plural("agent", "test", "doubter", env=ours, code=1).stdout
        by_address = url.replace("localhost", "127.0.0.1")
        plural("agent", "init", "misnamed", "--external", by_address, "--ca-bundle", ca)
        tested = plural("agent", "test", "misnamed", env={"MISNAMED_SIGNING_KEY": KEY}, code=1)
        assert "Use a name that the certificate holds" in tested.stdout
        plural("agent", "init", "takeoff", "--external", url, "--ca-bundle", ca)
        assert "202 over TLS" in plural("agent", "test", "takeoff", env=ours).stdout
        for certificate in (["--tls-cert", pem, "--tls-key", key], ["--tls-self-signed"]):
            mine = free_port()
            address = ["--listen", f"127.0.0.1:{mine}", "--public-url", f"https://localhost:{mine}"]
            run_doors(*address, *certificate, env=ours)


@pytest.mark.system
def test_a_service_in_plain_node_is_scored(doors, project):
    script, port = Path(__file__).parents[2] / "examples/node/service.mjs", free_port()
    environment = {"PLURAL_SIGNING_KEY": KEY, "PORT": str(port)}
    with listening([shutil.which("node"), script], port, env=environment):
        write_agent(project, f"http://127.0.0.1:{port}/", "node")
        report = json.loads(plural("agent", "test", "node", "--json").stdout)
        assert {check["outcome"] for check in report["checks"]} == {"passed"}
        run_doors(agent="node")


def test_gsm8k_replayed_by_four_services_agrees_with_every_published_label(project):
    data = public_data("gsm8k")
    rows = [json.loads(line) for line in (data / "example_model_solutions.jsonl").open()]
    by_question = {row["question"].strip(): row for row in rows}
    published = {
        "6b_finetuning": 286,
        "175b_finetuning": 458,
        "6b_verification": 515,
        "175b_verification": 742,
    }
    cases = {"file": str(data / "test.jsonl"), "instructions": "question", "expected": "answer"}
    benchmark = {"name": "gsm8k", "cases": {**cases, "verifiers": ["number"]}}
    write_files(project, {"benchmarks/gsm8k/benchmark.yaml": json.dumps(benchmark)})

    def replaying(system):
        return answering(lambda task: by_question[task["instructions"].strip()][system]["solution"])

    with contextlib.ExitStack() as services:
        for system in published:
            service = services.enter_context(on_a_thread(ScriptedService(replaying(system))))
            write_agent(project, service.url, system)
        agents = [f"--agent={system}" for system in published]
        result = json.loads(plural("run", "--benchmark", "gsm8k", *agents, "--json").stdout)

    assert len(result["trials"]) == 5276
    for system, correct in published.items():
        scores = [trial["score"] for trial in result["trials"] if trial["agent"] == system]
        assert sum(scores) == correct
        assert scores == [row[system]["is_correct"] for row in rows]
    assert [each["agent_name"] for each in result["aggregates"]] == list(published)[::-1]
