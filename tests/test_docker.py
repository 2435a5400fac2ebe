"""What can be checked of the container files without an engine."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from calibrant.settings import Settings
from tests.support.server import free_port

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")


def test_what_is_copied_exists_and_is_not_ignored():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE)
    sources = set(" ".join(copies).split())
    assert sources == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert [name for name in sources if not (ROOT / name).exists()] == []


def test_the_health_check_tells_a_server_from_none(server):
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])

    def is_healthy(port):
        command, settings = [sys.executable, *arguments], {"CALIBRANT_PORT": str(port)}
        return subprocess.run(command, env=settings, capture_output=True).returncode == 0

    assert is_healthy(server.port)
    assert not is_healthy(free_port())


@pytest.mark.parametrize("name", ["compose.yaml", "compose.fleet.yaml"])
def test_compose_sets_real_settings_and_publishes_only_to_loopback(name):
    services = yaml.safe_load((ROOT / "docker" / name).read_text())["services"].values()
    variables = {variable for service in services for variable in service.get("environment", ())}
    ours = {variable for variable in variables if variable.startswith("CALIBRANT_")}
    assert (
        {"CALIBRANT_API_KEY"} <= ours <= {f"CALIBRANT_{n.upper()}" for n in Settings.model_fields}
    )
    ports = [port for service in services for port in service.get("ports", ())]
    assert ports == ["127.0.0.1:8000:8000"]
