"""Settings are documented, and bad ones are explained."""

import re
from pathlib import Path

import pytest

from calibrant.errors import InputError
from calibrant.settings import Settings, read_settings
from calibrant.storage.database import database_url


def test_the_page_has_a_row_for_every_setting_and_no_others():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    documented = set(re.findall(r"^\| `CALIBRANT_(\w+)`", page, re.MULTILINE))
    assert documented == {name.upper() for name in Settings.model_fields} | {"URL"}


def test_an_option_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("CALIBRANT_PORT", "1")
    monkeypatch.setenv("CALIBRANT_ALLOWED_HOSTS", "A.example, b.example")
    assert read_settings(port=None).port == 1
    assert read_settings(port=2).port == 2
    assert read_settings().allowed_hosts == ("a.example", "b.example")


@pytest.mark.parametrize("service", ["", "_API", "_WORKER"])
def test_the_variables_that_kubernetes_sets_for_a_service_change_nothing(monkeypatch, service):
    before, address = read_settings(), "tcp://192.0.2.7:80"
    links = {"PORT": address, "PORT_80_TCP": address, "PORT_80_TCP_ADDR": "192.0.2.7"}
    for name, value in (links | {"SERVICE_HOST": "192.0.2.7", "SERVICE_PORT": "80"}).items():
        monkeypatch.setenv(f"CALIBRANT{service}_{name}", value)
    assert read_settings() == before


@pytest.mark.parametrize(("name", "value"), [("device", "gpu"), ("api_key", " \n")])
def test_a_bad_value_is_named(name, value):
    with pytest.raises(InputError, match=f"CALIBRANT_{name.upper()}"):
        read_settings(**{name: value})


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/x", "hunter2", "sqlite://"])
def test_a_bad_database_url_is_refused_without_its_password(url):
    with pytest.raises(InputError) as caught:
        database_url(Settings(database_url=url))
    assert "hunter2" not in str(caught.value)
