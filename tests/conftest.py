import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Run in the background, the tests would hand an ignored Ctrl-C down to every process they start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No framework may report on itself or upload a trace while the tests run.
os.environ.update(
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    TRACELOOP_TELEMETRY="false",
)


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    """Keep each test away from the developer's own keys, proxies and files."""
    for name in list(os.environ):
        ours = name.startswith("PLURAL_") and not name.startswith("PLURAL_TEST_")
        if ours or name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(home / name.lower()))
