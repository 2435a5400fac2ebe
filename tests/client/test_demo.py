import json
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from calibrant import Client
from calibrant.demo.files import DATA
from tests.docs.pages import ROOT
from tests.support.server import Command, eventually


def test_the_data_is_under_a_megabyte():
    assert sum(path.stat().st_size for path in DATA.iterdir()) < 1e6


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that holds what the wheel installs."""
    folder = tmp_path_factory.mktemp("wheel")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    shutil.unpack_archive(wheel, folder, "zip")
    return folder


def test_the_wheel_holds_the_whole_package(installed):
    def files(folder):
        return {p.relative_to(folder) for p in folder.rglob("*.*") if p.suffix != ".pyc"}

    assert files(ROOT / "app" / "calibrant") <= files(installed / "calibrant")
    assert files(ROOT / "alembic") == files(installed / "calibrant" / "migrations")


@pytest.fixture
def start_demo(installed, tmp_path, monkeypatch):
    """From the wheel, outside the checkout, under settings that name a user's own data and key."""
    monkeypatch.setenv("PYTHONPATH", str(installed))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    own = {"data_dir": "mine", "database_url": "sqlite:///mine.db", "api_key": "k" * 32}
    demo = Command(["demo"], tmp_path / "log", own)

    def start(port):
        demo.arguments += ["--port", str(port)]
        return demo.launch()

    yield start
    demo.kill()


def test_the_demo_does_the_whole_job_and_leaves_nothing(start_demo, tmp_path):
    demo = start_demo(0)
    eventually(lambda: "Ctrl-C" in demo.log or demo.process.poll() is not None, 200)
    assert demo.process.poll() is None, demo.log

    assert "warning" not in demo.log.lower()
    rows = re.findall(r"^(\S+).*?" + r" +([\d.]+)%" * 4 + " ", demo.log, re.MULTILINE)
    table = {name: [float(value) for value in values] for name, *values in rows}
    for method in ("ala", "mla", "1vs1", "auto"):
        assert table[method][0] > table["raw"][0] + 1

    fraud = re.findall(
        r"^(\S+).*?" + r" +([\d.]+)%" * 3 + r" +([\d.]+)" * 2, demo.log, re.MULTILINE
    )
    raw, auto, recall, cheapest = ([float(x) for x in values] for _, *values in fraud[-4:])
    assert auto[:3] == raw[:3] and auto[3] < 0.6 * raw[3]
    assert recall[1] >= 80 and cheapest[4] < raw[4]

    [(truth, curl)] = re.findall(r"for this (\S+)\. Ask Calibrant:\s+(curl .*)", demo.log)
    reply = subprocess.check_output(f"{curl} --silent --noproxy 127.0.0.1", shell=True)
    assert json.loads(reply)["labels"] == [truth]

    with Client(re.search(r"http://127\.0\.0\.1:\d+", curl)[0]) as client:
        fashion = client.model("fashion")
        assert fashion.version().leaderboard and not fashion.version().warnings
        windows = fashion.traffic.get().windows
        realised = [
            window.realised_accuracy.estimate for window in windows if window.realised_accuracy
        ]
        assert len(realised) >= 5 and realised[0] > realised[-1]
        zoo = [model.name for model in client.models() if model.name.startswith("zoo")]
        assert len(client.line(zoo, id_dataset="clean", ood_dataset="shifted").estimates) == 2

    demo.process.send_signal(signal.SIGINT)
    assert demo.process.wait(60) == 0
    assert not list(Path("tmp").glob("calibrant*"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "tmp"]


def test_the_demo_sends_nothing_to_whatever_has_its_port(start_demo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = start_demo(taken.getsockname()[1])
        assert demo.process.wait(60) == 5 and "--port" in demo.log
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()
