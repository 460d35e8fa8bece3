"""SmolLM2-135M-Instruct behind llama.cpp. It tests the protocol: its answers are mostly wrong."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.real_model.convert import to_gguf
from tests.support.hubs import request
from tests.support.jobs import project, score  # noqa: F401
from tests.support.processes import free_port, listening, wait_until
from tests.support.provider import KEY, SECRET

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def model_file(pytestconfig):
    file = pytestconfig.cache.mkdir("real-model") / "smollm2.gguf"
    if not file.exists():
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import snapshot_download

        checkpoint = snapshot_download(CHECKPOINT, allow_patterns=["*.json", "model.safetensors"])
        to_gguf(Path(checkpoint), unfinished := file.with_suffix(".part"))
        unfinished.rename(file)
    return file


@pytest.fixture(scope="session")
def llama(model_file):
    """Yield the server's URL. It takes the tests' provider key, and no other."""
    server, port = shutil.which("llama-server"), free_port()
    assert server, "Put llama.cpp's llama-server on PATH."
    command = [
        *(server, "--model", model_file, "--alias", "smol", "--api-key", KEY, "--offline"),
        *("--host", "127.0.0.1", "--port", port, "--ctx-size", 4096, "--threads", 1),
        *("--jinja", "--chat-template-file", Path(__file__).with_name("chat.jinja")),
    ]
    with listening(command, port, stderr=subprocess.DEVNULL):
        wait_until(lambda: request(f"http://127.0.0.1:{port}/health").status == 200, 170)
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(autouse=True)
def provider_key(monkeypatch):
    monkeypatch.setenv(SECRET, KEY)
