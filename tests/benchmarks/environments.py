"""Where each side runs: Plural in this environment, and each peer in one of its own."""

import compileall
import functools
import importlib.util
import os
import resource
import secrets
import subprocess
import sys
from pathlib import Path

from plural.protocol import signing

ROOT = Path(__file__).resolve().parents[2]

# What the adapter rows run, as constraints.txt pins it for Plural's side.
_FRAMEWORKS = [
    "langchain==1.7.1",
    "langchain-core==1.9.8",
    "langgraph==1.3.6",
    "openai==3.77.0",
    "openai-agents==0.30.0",
    "openinference-instrumentation-openai-agents==2.6.0",
]
PEERS = {
    "harbor": ["harbor==0.26.0"],
    "inspect": ["inspect-ai==0.3.299"],
    "langfuse": ["langfuse==5.4.0", *_FRAMEWORKS],
    "langsmith": ["langsmith==0.18.5", *_FRAMEWORKS],
    "mcp": ["mcp==2.4.1", "uvloop==0.24.0", "httptools==0.9.0", "aiohttp==3.14.5"],
    "openenv": ["openenv==0.10.0"],
    "otel": ["opentelemetry-sdk==1.46.2", "opentelemetry-exporter-otlp-proto-http==1.46.2"],
    "pydantic": ["pydantic-evals==2.85.0", "aiohttp==3.14.5"],
}
# One must be on PATH. Every other peer runs on our own Python.
_PYTHONS = {"harbor": ">=3.12"}

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HARBOR_TELEMETRY": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LOGFIRE_IGNORE_NO_CONFIG": "1",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
}
_SETTINGS = ("PLURAL_", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "LANGFUSE_", "LOGFIRE_", "OPENAI_")


def isolate():
    """Keep every process that we start from the developer's own settings, and from reporting."""
    for name in list(os.environ):
        if name.startswith(_SETTINGS) and not name.startswith("PLURAL_TEST_"):
            del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # 2,000 open episodes need more files than the usual soft limit.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.environ.update(
        _NO_TELEMETRY,
        no_proxy=f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}",
        PYTHONPATH=str(ROOT),
        PLURAL_API_KEY=f"plural_{secrets.token_urlsafe(32)}",
        PLURAL_SIGNING_KEY=(key := signing.new_key()),
        VENDOR_KEY=key,
    )


def compile_plural():
    """Leave bytecode as pip does, which an editable install doesn't."""
    for package in ("plural", "plural_runner", "plural_external"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)


@functools.cache
def programs(peer):
    """Return the folder with *peer*'s `python`, installing it on first use. None is Plural."""
    if peer is None:
        return Path(sys.executable).parent
    home = ROOT / ".nox" / "peers" / peer
    receipt, wanted = home / "installed.txt", "\n".join([sys.version, *PEERS[peer]])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"  installing {PEERS[peer][0]}", file=sys.stderr, flush=True)
        _uv("venv", "--clear", "--python", _PYTHONS.get(peer, sys.executable), home)
        _uv("pip", "install", "--compile-bytecode", "--python", home, *PEERS[peer])
        receipt.write_text(wanted)
    return home / "bin"


def _uv(command, *arguments):
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-config", "--no-python-downloads"]
    subprocess.run([*uv, command, *arguments], check=True, cwd=ROOT.anchor)
