import json
import shutil
from pathlib import Path

import pytest

from tests.support.openai_stub import Reply, call, openai_stub, say
from tests.support.processes import plural, uvicorn
from tests.support.serving import KEY
from tests.support.tracing import facts, model_steps, text, tool_uses, valid

EXAMPLES = Path(__file__).parents[2] / "examples"
ANSWER = "Order 42 is refunded."


@pytest.mark.parametrize("example", ["langgraph", "openai-agents", "opentelemetry"])
def test_example_is_scored_by_a_job_with_no_finding(example, tmp_path):
    script = [
        Reply(calls=[("lookup", {"order": order}) for order in (41, 42)]),
        call("lookup", order=43),
        call("refund", order=42),
        say(ANSWER),
    ]
    if example != "opentelemetry":
        script.insert(0, call("read_file", path="task-resources/policy.txt"))
    project = shutil.copytree(EXAMPLES / "orders", tmp_path / "orders")
    with openai_stub(script) as stub:
        service = {**stub.env, "OPENAI_MODEL": "m", "PLURAL_SIGNING_KEY": KEY}
        service["PYTHONDONTWRITEBYTECODE"] = "1"
        with uvicorn("service:app", cwd=EXAMPLES / example, env=service) as port:
            url = f"http://127.0.0.1:{port}/plural"
            plural("agent", "init", "example", "--external", url, cwd=project)
            command = ["run", "--task", "refund", "--agent", "example", "--json"]
            job = json.loads(plural(*command, cwd=project, env={"EXAMPLE_SIGNING_KEY": KEY}).stdout)

    [trial] = job["trials"]
    assert (trial["status"], trial["score"], trial["integrity"]) == ("completed", 1, [])
    [written] = project.glob(".plural/jobs/*/trials/*/agent-trace.json")
    trace = valid(written.read_bytes())
    assert [use[1:] for use in tool_uses(trace) if use[0] != "read_file"] == [
        ({"order": 41}, "delivered"),
        ({"order": 42}, "lost"),
        ({"order": 43}, '{"error":"There is no order 43."}'),
        ({"order": 42}, "refunded"),
    ]
    assert len(model_steps(trace)) == len(stub.requests) == len(script)
    assert trace["final_metrics"]["total_prompt_tokens"] == 100 * len(script)
    assert facts(trace)["answer"] == trace["steps"][-1]["message"] == ANSWER
    assert "only if it was lost" in text(trace)
    assert "with your tools" not in text(trace)
