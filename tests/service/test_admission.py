"""No kind of request holds up the others, and each refusal is a problem with a remedy."""

import errno
from contextlib import closing
from http.client import HTTPConnection

import anyio
import httpx
import orjson
import pytest
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from pydantic import TypeAdapter, ValidationError

from calibrant import limits
from calibrant.api.admission import COMPUTE_LIMIT, COMPUTING, MOST_WAITING, fail_fast_validator
from calibrant.api.app import create_api
from calibrant.api.errors import PROBLEM_JSON, error_response, handle_errors
from calibrant.services import datasets, models
from tests.support.pets import dataset

JSON = {"Content-Type": "application/json"}
UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")
BODIES = {
    (*route.methods, route.path_format): route.body_field.field_info
    for route in iter_route_contexts(create_api().routes)
    if getattr(route, "body_field", None)
}


def code(reply):
    assert (reply.headers["Content-Type"], bool(reply.json()["remedy"])) == (PROBLEM_JSON, True)
    return reply.status_code, reply.json()["code"]


class Reports:
    """An app whose one route holds its place until `release` is set."""

    def __init__(self):
        self.app, self.begun, self.release = FastAPI(), 0, anyio.Event()
        self.statuses = []
        handle_errors(self.app)

        @self.app.get("/", dependencies=COMPUTE_LIMIT)
        async def report():
            self.begun += 1
            await self.release.wait()
            await anyio.to_thread.run_sync(lambda: datasets.interrupt.get()())

    async def ask(self, hang_up=anyio.sleep_forever):
        async def receive():
            await hang_up()
            return {"type": "http.disconnect"}

        async def send(message):
            if "status" in message:
                self.statuses.append(message["status"])

        scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
        await self.app(scope, receive, send)


def test_a_few_reports_run_some_wait_and_the_rest_are_refused():
    async def crowd():
        reports = Reports()
        async with anyio.create_task_group() as tasks:
            for _ in range(COMPUTING + MOST_WAITING + 1):
                tasks.start_soon(reports.ask)
            await anyio.wait_all_tasks_blocked()
            assert (reports.begun, reports.statuses) == (COMPUTING, [429])
            reports.release.set()
        assert reports.statuses[1:] == [200] * (COMPUTING + MOST_WAITING)

    anyio.run(crowd)


def test_reports_whose_callers_gave_up_leave_the_queue_and_never_run():
    async def crowd():
        reports, gave_up = Reports(), anyio.Event()
        async with anyio.create_task_group() as tasks:
            for hang_up in [anyio.sleep_forever] * COMPUTING + [gave_up.wait] * MOST_WAITING:
                tasks.start_soon(reports.ask, hang_up)
            await anyio.wait_all_tasks_blocked()
            gave_up.set()
            await anyio.wait_all_tasks_blocked()
            tasks.start_soon(reports.ask)
            await anyio.wait_all_tasks_blocked()
            reports.release.set()
        assert reports.begun == reports.statuses.count(200) == COMPUTING + 1

    anyio.run(crowd)


def test_a_running_report_stops_when_its_caller_gives_up():
    async def give_up():
        reports, gave_up = Reports(), anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(reports.ask, gave_up.wait)
            await anyio.wait_all_tasks_blocked()
            gave_up.set()
            await anyio.wait_all_tasks_blocked()
            reports.release.set()
        assert (reports.begun, reports.statuses) == (1, [400])

    anyio.run(give_up)


def test_reads_go_on_while_sixty_writers_wait(server, api, pets):
    path = f"/v1/models/{pets}"
    writers = [HTTPConnection("127.0.0.1", server.port, timeout=60) for _ in range(60)]
    with models.editing(server.store, pets):
        for writer in writers:
            writer.request("PUT", f"{path}/live", b'{"version": 0}', JSON)
        for read in [path, "/v1/jobs"] * 5:
            assert api.get(read, timeout=20).status_code == 200
        assert "calibrant_database_up 1.0" in api.get("/metrics", timeout=20).text
    for writer in writers:
        with closing(writer):
            assert writer.getresponse().status == 200


def test_one_object_has_a_bounded_number_of_keys_but_many_small_ones_do_not(api):
    one = {f"k{number}": 1 for number in range(300_000)}
    many = [{"a": 1, "b": 1, "c": 1}] * 100_000
    for body, status in [({"prior": one}, 413), ({"prior": many}, 422)]:
        assert api.post("/v1/models/any/fits", json=body).status_code == status


@pytest.mark.parametrize(("method", "path"), BODIES)
def test_every_json_body_is_bounded_in_bytes_and_values(api, method, path):
    too_long = b" " * (limits.REQUEST_BYTES + 1)
    for content in (too_long, iter([too_long]), orjson.dumps([0] * 500_001)):
        assert code(api.request(method, path, content=content, headers=JSON)) == (413, "too_large")


@pytest.mark.parametrize("body", BODIES.values(), ids=[path for _, path in BODIES])
def test_no_field_of_any_body_gives_a_fault_for_each_item(body):
    schema = TypeAdapter(body.annotation).json_schema()
    shapes = [schema, *schema.get("$defs", {}).values()]
    names, wrong = {name for shape in shapes for name in shape.get("properties", ())}, [[[]]] * 500
    for value in (wrong, dict(zip(map(str, range(500)), wrong, strict=True))):
        with pytest.raises(ValidationError) as caught:
            fail_fast_validator(body).validate_python(dict.fromkeys([*names, "unknown"], value))
        faults = [each for each in caught.value.errors() if each["type"] not in UNKNOWN_FIELD]
        assert len(faults) < 100


def test_a_large_body_is_refused_by_its_first_fault(api, pets):
    fits = f"/v1/models/{pets}/fits"
    reply = api.post(fits, json={"dataset": "val", "prior": ["x"] * 100_000})
    assert code(reply) == (422, "invalid_request")
    assert "`prior.0` in the body is 'x'" in reply.json()["cause"]
    assert "more faults" not in reply.json()["cause"]
    reply = api.post(fits, json={"dataset": "val"} | dict.fromkeys(map(str, range(5000)), 1))
    assert "fields that this route does not take" in reply.json()["cause"]


def test_a_large_valid_body_passes(api, pets):
    body = {"ids": list(range(10_000)), "labels": ["cat"] * 10_000}
    assert api.post(f"/v1/models/{pets}/traffic/labels", json=body).is_success
    padded = b'{"dataset": "absent", "prior": null}'.ljust(50_000)
    reply = api.post(f"/v1/models/{pets}/fits", content=padded, headers=JSON)
    assert code(reply) == (404, "dataset_not_found")


def test_a_bad_range_is_a_problem_and_a_good_one_is_served(api, pets):
    path = f"/v1/models/{pets}/datasets/val"
    size = api.put(path, **dataset(20)).json()["bytes"]

    def download(span):
        return api.get(f"{path}/arrays", headers={"Range": span})

    assert code(download("bytes=9-3")) in ((400, "bad_range"), (416, "bad_range"))
    assert code(outside := download(f"bytes={size + 1}-")) == (416, "bad_range")
    assert outside.headers["Content-Range"] == f"bytes */{size}"
    assert len(download("bytes=0-9").content) == 10


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(errno.ENOMEM, "no memory"), RuntimeError("can't start new thread")],
)
def test_running_out_of_memory_is_named(error):
    sent = error_response(error, {"path": "/v1/models"})
    reply = httpx.Response(sent.status_code, headers=sent.headers, content=sent.body)
    assert code(reply) == (503, "out_of_memory")
