import pytest

from plural_runner.models import client
from tests.support.jobs import project, score  # noqa: F401
from tests.support.provider import KEY, SECRET


@pytest.fixture(autouse=True)
def provider_key_and_short_backoff(monkeypatch):
    monkeypatch.setenv(SECRET, KEY)
    monkeypatch.setattr(client, "FIRST_BACKOFF_SECONDS", 0.001)
