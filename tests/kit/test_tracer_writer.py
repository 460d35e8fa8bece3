import subprocess
import sys
from pathlib import Path

import pytest

from plural_external.tracing import document, upload, writer
from tests.support.processes import free_port, wait_until
from tests.support.tracing import API_KEY, episode_run, facts, said, valid


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(upload, "PAUSES", (0, 0, 0))


def test_nothing_is_sent_before_the_end_by_default(collector):
    tracer = collector.tracer()
    with tracer.run() as run:
        for _ in range(20):
            run.tool("t")
        assert tracer.flush()
        assert collector.traces == []
    assert len(collector.only(tracer)["steps"]) == 20


def test_steps_mode_writes_every_so_many_steps_under_one_id(collector):
    tracer = collector.tracer(flush="steps:2")
    with tracer.run() as run:
        for _ in range(5):
            run.tool("t")
            tracer.flush(60)
    tracer.flush(60)
    assert [
        (len(t["steps"]), facts(t)["status"], facts(t)["sequence"]) for t in collector.traces
    ] == [
        (2, "in_progress", 0),
        (4, "in_progress", 1),
        (5, "completed", 2),
    ]
    assert {trace["trajectory_id"] for trace in collector.traces} == {run.id}


def test_interval_mode_writes_while_the_agent_is_busy(collector):
    tracer = collector.tracer(flush="interval:0.01")
    with tracer.run("Think."):
        wait_until(lambda: len(collector.batches) >= 2)
    collector.only(tracer)
    *earlier, last = [facts(trace)["status"] for trace in collector.traces]
    assert (set(earlier), last) == ({"in_progress"}, "completed")


async def test_stalled_collector_holds_up_no_caller_and_overflow_is_counted(
    collector, monkeypatch, caplog
):
    monkeypatch.setattr(writer, "QUEUE_TRACES", 50)
    tracer = collector.tracer()
    collector.open.clear()
    tracer.run("first").finish()
    wait_until(lambda: collector.paths)
    for number in range(80):
        tracer.run(str(number)).finish()
    assert (collector.batches, tracer.dropped) == ([], 30)
    assert not tracer.flush(0)

    collector.open.set()
    assert len(collector.finished(tracer)) == 51
    assert [len(batch) for batch in collector.batches] == [1, 50]
    counts = [int(record.getMessage().split()[2]) for record in caplog.records]
    assert sum(counts) == 30
    assert "the queue is full" in caplog.text


def test_busy_or_failing_hub_is_tried_again(collector, quick_retries):
    collector.replies += [(503, {}), (429, {}, {"Retry-After": "0"})]
    tracer = collector.tracer()
    tracer.run("Hi.").finish()
    assert said(collector.only(tracer)) == [("user", "Hi.")]
    assert (len(collector.paths), tracer.dropped) == (3, 0)


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([(401, {"error": f"{API_KEY} is revoked."})], "401 ([REDACTED] is revoked)"),
        ([(307, {}, {"Location": "/elsewhere"})], "307 (a redirect)"),
        ([(200, {"accepted": 0, "refused": [{"index": 0, "error": "Not yours"}]})], "Not yours"),
        ([(200, "<html>")], "isn't a hub's"),
        ([(500, {})] * 4, "answered 500"),
    ],
)
def test_lost_trace_is_counted_and_logged(collector, quick_retries, caplog, replies, reason):
    collector.replies += replies
    tracer = collector.tracer()
    tracer.run().finish()
    assert not tracer.flush(60)
    assert (tracer.dropped, len(collector.paths)) == (1, len(replies))
    wait_until(lambda: "Plural dropped 1 trace" in caplog.text)
    assert reason in caplog.text

    tracer.run().finish()
    assert collector.only(tracer)


def test_unreachable_hub_is_named(collector, quick_retries, caplog):
    collector.url = f"http://127.0.0.1:{free_port()}"
    tracer = collector.tracer()
    tracer.run().finish()
    assert not tracer.flush(60)
    wait_until(lambda: f"can't reach {collector.url}" in caplog.text)


def test_batch_that_a_proxy_finds_too_large_is_split(collector):
    collector.replies += [(413, {})]
    tracer = collector.tracer()
    documents = [tracer.run(str(number)).document() for number in range(4)]
    sending = writer.http.submit(upload.upload(tracer.writer._hub, documents))
    assert sending.result() == {}
    assert [len(batch) for batch in collector.batches] == [2, 2]


def run_script(collector, script):
    # By name, since looking one up needs a thread pool, and those close before exit.
    url = collector.url.replace("127.0.0.1", "localhost")
    Path("plural-agent.yaml").write_text(
        f"agent: {{name: bot}}\nplural: {{api_url: '{url}', project: a b}}"
    )
    prelude = "import os, sys\nfrom plural.external import tracer\n"
    # The bound on exit is for users; a loaded test machine may need longer.
    patience = "from plural_external.tracing import writer\nwriter.EXIT_SECONDS = 60\n"
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", prelude + patience + script],
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_traces_are_flushed_before_uvicorn_ends_by_sigterm(collector):
    script = """
import asyncio, signal, uvicorn

async def app(scope, receive, send):
    await receive()
    tracer().run("serving").finish()
    await send({"type": "lifespan.startup.complete"})
    signal.raise_signal(signal.SIGTERM)
    await receive()
    tracer().run("last").finish()
    await asyncio.get_running_loop().shutdown_default_executor()
    await send({"type": "lifespan.shutdown.complete"})

tracer().run("warm").finish()
tracer().flush(60)
# As abrupt as the default action, but with a clean exit code.
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
uvicorn.run(app, port=0, log_level="error")
"""
    assert run_script(collector, script) == ""
    assert [said(trace)[0][1] for trace in collector.traces] == ["warm", "serving", "last"]


def test_traces_are_flushed_at_exit(collector):
    assert run_script(collector, "tracer().run('bye').finish()") == ""
    assert [said(trace) for trace in collector.traces] == [[("user", "bye")]]
    assert collector.paths == ["/api/v1/traces?project=a+b"]


def test_stalled_collector_cannot_keep_the_process_alive(collector):
    collector.open.clear()
    script = "writer.EXIT_SECONDS = 0.2\ntracer().run().finish()"
    hub = collector.url.replace("127.0.0.1", "localhost")
    said = f"Plural dropped 1 trace: the process ended while {hub} was slow or down.\n"
    assert run_script(collector, script) == said


def test_forked_workers_send_their_own_traces_and_not_their_parent_s(collector):
    script = """
import multiprocessing
tracer().run("warm").finish()
tracer().flush(60)
tracer().run("queued").finish()
if not (child := os.fork()):
    tracer().run("forked").finish()
    sys.exit()
os.waitpid(child, 0)
worker = multiprocessing.get_context("fork").Process(target=lambda: tracer().run("worker").finish())
worker.start()
worker.join()
tracer().run("parent").finish()
"""
    assert run_script(collector, script) == ""
    inputs = sorted(said(trace)[0][1] for trace in collector.traces)
    assert inputs == ["forked", "parent", "queued", "warm", "worker"]
    assert len({trace["trajectory_id"] for trace in collector.traces}) == 5


@pytest.fixture
def unencodable(monkeypatch):
    """The trace of a run that has this tag can't be encoded."""
    encode, tags = document.encode, {"encodable": "no"}

    def failing(recording):
        if recording.tags == tags:
            raise MemoryError("private words")
        return encode(recording)

    monkeypatch.setattr(document, "encode", failing)
    return tags


def test_trace_that_cannot_be_encoded_is_counted_and_stops_no_other(collector, unencodable, caplog):
    tracer = collector.tracer()
    tracer.run("alone", tags=unencodable).finish()
    assert not tracer.flush(60)
    for words in ("before", "among others", "after"):
        tracer.run(words, tags=unencodable if " " in words else None).finish()
    assert not tracer.flush(60)
    assert [said(trace)[0][1] for trace in collector.traces] == ["before", "after"]
    assert tracer.dropped == 2
    assert "couldn't be encoded (MemoryError)" in caplog.text and "private" not in caplog.text


def test_in_progress_trace_that_cannot_be_encoded_stops_no_later_one(
    collector, unencodable, caplog
):
    tracer, sent = collector.tracer(flush="steps:1"), []
    broken, sound = (episode_run(tracer, send=sent.append) for _ in range(2))
    broken.recording.tags = unencodable
    broken.tool("t")
    sound.tool("t")
    wait_until(lambda: sent)
    assert [valid(trace)["trajectory_id"] for trace in sent] == [sound.id]
    assert "in-progress trace (MemoryError)" in caplog.text and "private" not in caplog.text
