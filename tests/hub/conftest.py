"""Every test that uses `place` or `hub` runs on SQLite, and under `-m system` on PostgreSQL."""

import shutil

import pytest

from plural_runner.hub.database import Database
from tests.support.hubs import hub_on_a_thread
from tests.support.jobs import project, score  # noqa: F401
from tests.support.postgres import postgres_server


class Place(dict):
    """Where a hub keeps its data, as arguments of `Database.open`."""

    @property
    def flags(self):
        return ["--database", self["url"]] if "url" in self else ["--data", self["data"]]


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """An empty SQLite hub to copy, which is quicker than migrating a new one for each test."""
    Database.open(folder := tmp_path_factory.mktemp("migrated")).close()
    return folder


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def empty_place(request, tmp_path):
    if request.param == "sqlite":
        return Place(data=tmp_path / "hub")
    return Place(url=request.getfixturevalue("postgres").new_database())


@pytest.fixture
def place(empty_place, migrated):
    if "data" in empty_place:
        shutil.copytree(migrated, empty_place["data"])
    return empty_place


@pytest.fixture
def hub(place):
    with hub_on_a_thread(**place) as running:
        yield running


@pytest.fixture
def exported(hub, monkeypatch):
    """The hub, with its address and an owner key in the environment."""
    for name, value in hub.env.items():
        monkeypatch.setenv(name, value)
    return hub
