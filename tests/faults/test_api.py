"""API processes that are killed, told to stop, or given too much."""

import itertools
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import orjson
import pytest

from tests.support.pets import LOGITS, dataset, is_right, stock
from tests.support.rig import halfway
from tests.support.rigged import RIGGED
from tests.support.server import HalfSent, eventually, is_gone

PETS = "/v1/models/pets"
JSON = {"Content-Type": "application/json"}


def test_killing_the_api_loses_nothing_acknowledged_and_keeps_nothing_else(start_server):
    server = start_server(worker=False)
    stock(server.store)
    kept = server.api.put(f"{PETS}/datasets/kept", **dataset(100)).json()
    before = server.files()
    upload = HalfSent(server, "PUT", f"{PETS}/datasets/cut", **dataset(400_000))
    eventually(lambda: server.files() > before)
    acknowledged = []

    def promote_until_killed():
        with suppress(httpx.TransportError):
            for number in itertools.cycle([1, 2, 3]):
                server.api.put(f"{PETS}/live", json={"version": number}).raise_for_status()
                acknowledged.append(number)

    with ThreadPoolExecutor() as pool:
        promoting = pool.submit(promote_until_killed)
        eventually(lambda: len(acknowledged) > 10)
        server.kill()
        promoting.result()
    upload.connection.close()
    server.start()

    assert server.api.get(f"{PETS}/datasets").json()["items"] == [kept]
    assert server.files() == before
    trail = server.api.get("/v1/audit", params={"limit": 1000}).json()["items"]
    made = [entry["detail"]["version"] for entry in trail if entry["action"] == "version.promote"]
    assert made[::-1][: len(acknowledged)] == acknowledged
    assert len(made) - len(acknowledged) in (0, 1)
    reply = server.api.post(f"{PETS}/predict", json=LOGITS)
    assert (reply.json()["version"], is_right(reply)) == (made[0], True)


def test_killing_the_supervisor_leaves_no_orphan(start_server, tmp_path):
    server = start_server(workers=2, **RIGGED)
    halfway(server, tmp_path / "gate", deaf=True)
    children = server.process.children(recursive=True)
    assert len(children) >= 2
    server.process.kill()
    server.process.wait()
    eventually(lambda: all(map(is_gone, children)), 30)
    socket.create_server(("127.0.0.1", server.port)).close()


def uploading(server, rows):
    """An upload that the server has begun to store, and the files that it had before."""
    stock(server.store)
    before = server.files()
    upload = HalfSent(server, "PUT", f"{PETS}/datasets/val", **dataset(rows))
    eventually(lambda: server.files() > before)
    return upload, before


def test_sigterm_finishes_the_requests_in_progress(start_server):
    server = start_server(worker=False, drain_seconds=30)
    upload, before = uploading(server, 400_000)
    server.process.terminate()

    def refuses_newcomers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    eventually(refuses_newcomers)
    assert upload.finish() in (200, 201)
    assert server.process.wait(60) == 0
    assert len(server.files() - before) == 1


def test_a_request_that_outlasts_the_drain_is_told_to_try_again(start_server):
    server = start_server(worker=False, drain_seconds=0)
    upload, before = uploading(server, 100)
    assert server.stop() == 0
    with closing(upload.connection):
        reply = upload.connection.getresponse()
        assert (reply.status, reply.headers["Retry-After"]) == (503, "5")
        assert orjson.loads(reply.read())["code"] == "shutting_down"
    assert server.files() == before


@pytest.fixture
def two_processes(start_server):
    server = start_server(worker=False, workers=2, log_level="debug")
    stock(server.store)
    return server


def test_under_promotions_each_reply_is_from_one_version_and_is_counted(two_processes):
    server, replies = two_processes, []

    def answered_by():
        lines = [line for line in server.log.splitlines() if "/predict 200" in line]
        return {orjson.loads(line)["pid"] for line in lines}

    def predict():
        while not enough:
            # A new connection each time, so that both processes get some.
            headers = {"Connection": "close"}
            replies.append(server.api.post(f"{PETS}/predict", json=LOGITS, headers=headers))

    def promote():
        server.api.put(f"{PETS}/live", json={"version": next(numbers)}).raise_for_status()
        seen = {reply.json()["version"] for reply in replies}
        return len(replies) > 300 and seen >= {1, 2, 3} and len(answered_by()) == 2

    enough, numbers = False, itertools.cycle([1, 2, 3])
    with ThreadPoolExecutor() as pool:
        predicting = [pool.submit(predict) for _ in range(3)]
        try:
            eventually(promote)
        finally:
            enough = True
    assert [each.result() for each in predicting] == [None] * 3
    assert all(map(is_right, replies))

    def counted(name):
        lines = server.api.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    assert counted("calibrant_predicted_rows_total") == 8 * len(replies)
    route = 'calibrant_request_seconds_count{method="POST",route="/v1/models/{model}/predict"'
    eventually(lambda: counted(route) == len(replies), 10)


def test_overload_is_refused_at_once_and_crowds_out_nothing_else(start_server):
    server = start_server(worker=False, max_requests=3)
    stock(server.store)

    def fill(method, path, body):
        """Send one more than the limit. Those that are not refused wait for their bodies."""
        sent = [HalfSent(server, method, path, orjson.dumps(body), JSON) for _ in range(4)]
        [refused], _, _ = select.select([each.connection.sock for each in sent], [], [], 60)
        return [each for each in sent if each.connection.sock is not refused]

    held = fill("PUT", f"{PETS}/live", {"version": 0})
    refused = server.api.delete(f"{PETS}/versions/1")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert is_right(server.api.post(f"{PETS}/predict", json=LOGITS))
    held += fill("POST", f"{PETS}/predict", LOGITS)
    assert server.api.post(f"{PETS}/predict", json=LOGITS).json()["code"] == "overloaded"
    assert [server.api.get(path).status_code for path in ("/healthz", PETS)] == [200, 200]
    assert [request.finish() for request in held] == [200] * 6
    assert server.api.delete(f"{PETS}/versions/1").status_code == 204
