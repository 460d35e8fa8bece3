"""A test that takes `runtime` is part of the suite that all three Runtimes pass."""

import os
import socket
import tempfile
from pathlib import Path

import pytest

from plural import Runtime
from tests.support.jobs import project, score  # noqa: F401


@pytest.fixture(
    params=[
        "local",
        pytest.param("sandbox", marks=pytest.mark.system),
        pytest.param("cluster", marks=pytest.mark.system),
    ]
)
def runtime(request):
    """The fields of a `Runtime`."""
    if request.param == "cluster":
        return {"provider": "ray", "address": request.getfixturevalue("cluster").address}
    return {"provider": request.param}


@pytest.fixture
def shares_workers(runtime):
    return Runtime(**runtime).provider != "sandbox"


@pytest.fixture(scope="session")
def cluster():
    """Two Ray nodes with one CPU each. Ray calls outside addresses unless it is told not to."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Ray tests run only under tests/runtimes/loopback-only: nox -s ray")
    with tempfile.TemporaryDirectory(prefix="ray") as home, pytest.MonkeyPatch.context() as patch:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
            patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "disabled")
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            nodes.add = lambda **options: nodes.add_node(**node | options)
            nodes.add()
            yield nodes
        finally:
            nodes.shutdown()
