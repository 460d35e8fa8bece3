"""A Job that no connection can reach scores a service behind nginx, with default flags.

    Job's namespace                      service's namespace
    plural run ──── wss, over veth ────▶ nginx ──▶ uvicorn, hypercorn
    (nftables drops every inbound SYN)

Needs root, iproute2, nftables and nginx.
"""

import contextlib
import hashlib
import json
import os
import random
import subprocess
import sys

import pytest
import trustme

from tests.support import doors
from tests.support.processes import PLURAL, wait_until, write_files
from tests.support.serving import KEY

pytestmark = pytest.mark.system

JOB_HOST, SERVICE_HOST = "192.0.2.1", "192.0.2.2"
DOOR_TASKS = 40

FIREWALL = """
table inet firewall {
    chain inbound {
        type filter hook input priority 0
        tcp flags & (syn | ack) == syn drop
    }
}
"""

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    upstream workers { server 127.0.0.1:8001; server 127.0.0.1:8002; }
    server {
        listen 443 ssl;
        ssl_certificate service.pem;
        ssl_certificate_key service.pem;
        location /plural {
            proxy_pass http://workers;
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $http_connection;
        }
    }
}
"""

TASKS = f"""{doors.TASKS}
from pathlib import Path

from plural import Benchmark


def door_task(name):
    same = ("instructions", "environment", "resources", "verifiers")
    return Task(name=name, **{{field: getattr(task, field) for field in same}})


scan = Task(
    name="scan",
    instructions="Give the SHA-256 of the scan.",
    resources=[Resource.from_file("drawings/scan.bin")],
    expected=Path("drawings/scan.sha256").read_text(),
    verifiers=["exact"],
)
everything = Benchmark(
    name="everything",
    tasks=[scan, door_task("mcp"), *(door_task(f"doors-{{n}}") for n in range({DOOR_TASKS}))],
)
"""

AGENT = f"""
name: takeoff
version: 0.1.0
model: acme/takeoff
external:
  url: https://{SERVICE_HOST}/plural
  signing_key: TAKEOFF_SIGNING_KEY
  version: 0.1.0
  ca_bundle: ../../ca.pem
"""

SERVICE = """
import asyncio, hashlib, os, pathlib, resource

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from plural.external import serve


def peak_kib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


async def submit_by_mcp(start, doors):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {start.token}"}) as http,
        Client(streamable_http_client(start.urls.mcp, http_client=http)) as client,
    ):
        return (await client.call_tool("submit", {"doors": doors})).content[0].text


def work(episode, run):
    pathlib.Path(f"{os.getpid()}.worked").touch()
    if episode.task.name == "scan":
        before = peak_kib()
        with episode.download("task-resources/scan.bin").open("rb") as file:
            assert peak_kib() - before < 100_000, "the file was held in memory"
            return hashlib.file_digest(file, "sha256").hexdigest()
    doors = episode.read("task-resources/A-201.pdf").count(b"(D")
    if episode.task.name == "mcp":
        run.tool("submit", {"doors": doors}, asyncio.run(submit_by_mcp(episode.start, doors)))
    else:
        episode.act("submit", doors=doors)
    return f"{doors} doors"


app = serve.app(work)
"""


class Namespace:
    def __init__(self, stack, role):
        self.stack, self.name = stack, f"plural-{role}-{os.getpid()}"
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", self.name], check=True)

    def command(self, *words):
        return ["ip", "netns", "exec", self.name, *map(str, words)]

    def run(self, *words, check=True, **options):
        return subprocess.run(self.command(*words), text=True, check=check, **options)

    def start(self, *words, port, **options):
        process = self.stack.enter_context(subprocess.Popen(self.command(*words), **options))
        self.stack.callback(process.terminate)

        def is_up():
            assert process.poll() is None, f"{words} exited"
            return self.run("ss", "-Hltn", f"sport = {port}", capture_output=True).stdout

        wait_until(is_up)

    def reaches(self, host, port):
        code = f"import socket; socket.create_connection(({host!r}, {port}), 2)"
        return not self.run(sys.executable, "-c", code, check=False, capture_output=True).returncode


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        job, service = Namespace(stack, "job"), Namespace(stack, "service")
        job.run("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", service.name)
        for side, address in ((job, JOB_HOST), (service, SERVICE_HOST)):
            side.run("ip", "address", "add", f"{address}/30", "dev", "wire")
            for device in ("lo", "wire"):
                side.run("ip", "link", "set", device, "up")

        listen = (
            f"import socket, time; s = socket.create_server(('{JOB_HOST}', 80)); time.sleep(999)"
        )
        job.start(sys.executable, "-c", listen, port=80)
        assert service.reaches(JOB_HOST, 80)
        job.run("nft", "-f", "-", input=FIREWALL)
        assert not service.reaches(JOB_HOST, 80)
        yield job, service


def test_job_with_no_open_port_scores_doors_a_large_file_and_an_mcp_agent(hosts, tmp_path):
    job, service = hosts
    team, vendor = tmp_path / "team", tmp_path / "vendor"
    authority = trustme.CA()
    scan = random.Random(3).randbytes(200_000_000)
    write_files(
        tmp_path,
        {
            "team/tasks.py": TASKS,
            "team/agents/takeoff/agent.yaml": AGENT,
            "team/ca.pem": authority.cert_pem.bytes(),
            "team/drawings/A-201.pdf": doors.DRAWING,
            "team/drawings/scan.bin": scan,
            "team/drawings/scan.sha256": hashlib.sha256(scan).hexdigest(),
            "vendor/service.py": SERVICE,
            "vendor/nginx.conf": NGINX,
            "vendor/service.pem": (
                authority.issue_cert(SERVICE_HOST).private_key_and_cert_chain_pem.bytes()
            ),
        },
    )
    worker = {"cwd": vendor, "env": {**os.environ, "PLURAL_SIGNING_KEY": KEY}}
    python = (sys.executable, "-m")
    service.start(*python, "uvicorn", "service:app", "--port", 8001, port=8001, **worker)
    service.start(*python, "hypercorn", "service:app", "-b", "127.0.0.1:8002", port=8002, **worker)
    service.start("nginx", "-p", vendor, "-c", "nginx.conf", "-e", "stderr", port=443)

    done = job.run(
        *(PLURAL, "run", "--benchmark", "everything", "--agent", "takeoff", "--json"),
        cwd=team,
        env={**os.environ, "TAKEOFF_SIGNING_KEY": KEY},
        stdout=subprocess.PIPE,
        check=False,
    )

    trials = json.loads(done.stdout)["trials"]
    outcomes = [(trial["score"], trial["error"], trial["integrity"]) for trial in trials]
    assert outcomes == [(1, None, [])] * (DOOR_TASKS + 2)
    assert done.returncode == 0
    assert len(list(vendor.glob("*.worked"))) == 2
    assert "POST" not in (vendor / "access.log").read_text()
    for copy in tmp_path.rglob("scan.bin"):
        copy.unlink()
