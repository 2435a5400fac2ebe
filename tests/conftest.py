"""Fixtures that run the real service. `--database=postgresql` moves all of them to PostgreSQL."""

import os
import shutil
import uuid

import pytest

SLOWEST = ("test_inference_protocol", "faults/", "docs/", "test_demo", "dashboard/", "test_fleet")
"""Files that mostly wait. They start first, so that the others run meanwhile."""


def pytest_addoption(parser):
    parser.addoption("--database", choices=("sqlite", "postgresql"), default="sqlite")


def pytest_configure(config):
    config.addinivalue_line("markers", "service: runs on whichever database --database names")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "new_database" in item.fixturenames and "postgres" not in item.fixturenames:
            item.add_marker("service")
    items.sort(key=lambda item: not any(part in item.nodeid.partition("::")[0] for part in SLOWEST))


@pytest.fixture(scope="session")
def postgres():
    from tests.support.needs import need
    from tests.support.postgres import Postgres, find_postgres

    need(find_postgres(), "PostgreSQL")
    cluster = Postgres()
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from tests.support.needs import need
    from tests.support.s3 import S3

    program = need(shutil.which("weed"), "SeaweedFS's `weed` on the PATH")
    service = S3(program, tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in service.environment.items():
            patch.setenv(name, value)
        try:
            service.start()
            yield service
        finally:
            service.close()


@pytest.fixture(scope="session")
def new_database(request):
    """Call it for the URL of an empty database; None stands for SQLite in the data folder."""
    if request.config.getoption("--database") == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="session")
def server(tmp_path_factory, new_database):
    """One server and worker with default settings, shared by all tests."""
    from tests.support.server import Server

    shared = Server(tmp_path_factory.mktemp("server"), database_url=new_database())
    try:
        yield shared.start()
    finally:
        shared.close()


@pytest.fixture(scope="session")
def api(server):
    return server.api


@pytest.fixture
def start_server(tmp_path_factory, new_database):
    """Start servers of the test's own: `start_server(worker=False, api_key="...")`."""
    from tests.support.server import Server

    started = []

    def start(**settings):
        if "database_url" not in settings:
            settings["database_url"] = new_database()
        settings.setdefault("device", "cpu")  # Looking for a GPU would import torch.
        started.append(Server(tmp_path_factory.mktemp("server"), **settings))
        return started[-1].start()

    yield start
    for each in started:
        each.close()


@pytest.fixture
def store(tmp_path, new_database):
    """An empty, migrated store with no server."""
    from calibrant.settings import Settings
    from calibrant.storage.migrate import open_store

    opened = open_store(Settings(data_dir=tmp_path / "data", database_url=new_database()))
    yield opened
    opened.close()


@pytest.fixture
def model_name():
    """A name that no other test uses."""
    return f"model-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def pets(api, model_name):
    """The name of a new model of cat, dog and bird, with counts."""
    body = {"classes": ["cat", "dog", "bird"], "counts": [900, 90, 10]}
    api.put(f"/v1/models/{model_name}", json=body).raise_for_status()
    return model_name
