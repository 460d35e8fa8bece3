"""What the tracing workloads share: timing up to the sink, and checking what reached it."""

import json
import os
import statistics
import time
import urllib.request
from pathlib import Path

from tests.benchmarks.workloads.common import url

# So that a burst drops no span.
os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "100000"


def plural_tracer(**tracing):
    from plural.external import Tracer

    config = {"agent": {"name": "agent"}, "plural": {"api_url": url()}, "tracing": tracing}
    Path("plural-agent.yaml").write_text(json.dumps(config))
    return Tracer("plural-agent.yaml")


def cpu_seconds(work, flush, *, replies, rounds=5):
    """Return the median CPU time of *work* on its caller, and on all threads through *flush*.

    Each round must bring the sink so many *replies*. A first round, to warm up, isn't counted.
    """
    on_caller, in_all = [], []
    for _ in range(1 + rounds):
        caller, process = time.thread_time(), time.process_time()
        work()
        on_caller.append(time.thread_time() - caller)
        flush()
        # Some tracers still tidy up after their flush returns.
        time.sleep(0.1)
        in_all.append(time.process_time() - process)
        with urllib.request.urlopen(f"{url()}/count") as reply:
            assert (arrived := json.load(reply)) == replies, f"{arrived} of {replies} arrived"
    return statistics.median(on_caller[1:]), statistics.median(in_all[1:])
