"""What can be checked of the container files and the Kubernetes manifests without running them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from calibrant.cli import build
from calibrant.settings import Settings
from tests.support.server import free_port

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
MANIFESTS = [
    manifest
    for path in sorted(ROOT.glob("docker/kubernetes/*.yaml"))
    for manifest in yaml.safe_load_all(path.read_text())
]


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


@pytest.mark.parametrize("release", ["1.30", "1.37"])
def test_the_manifests_match_kubernetes_schemas(release):
    assert len(MANIFESTS) == 5
    for manifest in MANIFESTS:
        assert kubernetes_validate.validate(manifest, release, strict=True) == release
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS[0] | {"spek": {}}, release, strict=True)


def test_the_manifests_name_real_commands_probes_and_pods(api):
    commands = typer.main.get_command(build()).commands
    pods = [each["spec"]["template"] for each in MANIFESTS if each["kind"] == "Deployment"]
    for pod in pods:
        [container] = pod["spec"]["containers"]
        name, *arguments = container["args"]
        commands[name].make_context(name, arguments)
        for probe in (value for key, value in container.items() if key.endswith("Probe")):
            assert api.get(probe["httpGet"]["path"]).is_success
    [selector] = [each["spec"]["selector"] for each in MANIFESTS if each["kind"] == "Service"]
    served = [pod for pod in pods if selector.items() <= pod["metadata"]["labels"].items()]
    assert [pod["spec"]["containers"][0]["args"][0] for pod in served] == ["serve"]
