"""Keys, scopes, foreign pages, and the audit trail."""

import re
import socket
from contextlib import closing

import orjson
import pytest
from fastapi.routing import iter_route_contexts

from calibrant.api.app import create_api
from calibrant.services import jobs, keys
from tests.support.pets import LOGITS, dataset, stock
from tests.support.server import Server, eventually

ROOT = "a-root-key-for-tests"
PETS = "/v1/models/pets"

ROUTES = sorted(
    (method, route.path_format)
    for route in iter_route_contexts(create_api().routes)
    for method in route.methods
)
OPEN = re.compile(r"/(healthz|readyz|v2/health/\w+|docs|static/.*)?")
FOR_ANY_KEY = {"/openapi.json", "/v1/methods", "/v1/caller"}
CLOSED = [(method, path) for method, path in ROUTES if not OPEN.fullmatch(path)]


@pytest.fixture(scope="module")
def locked(tmp_path_factory, new_database):
    server = Server(
        tmp_path_factory.mktemp("locked"),
        worker=False,
        database_url=new_database(),
        api_key=ROOT,
        allowed_hosts="calibrant.example",
        log_level="debug",
    )
    with closing(server):
        stock(server.start().store)
        yield server


@pytest.fixture
def holder(locked, model_name):
    """A client with a new key."""

    def make(scope, *models):
        return locked.client(keys.create(locked.store, f"{model_name}-{scope}", [scope], models))

    return make


def ask(client, method, path, job="none"):
    filled = path.replace("{model}", "pets").replace("{job}", job)
    return client.request(method, re.sub(r"\{\w+}", "1", filled), json={})


def let_in(client, routes, job="none"):
    return {route for route in routes if ask(client, *route, job).status_code not in (401, 403)}


@pytest.mark.parametrize("key", [None, "wrong", "cal_unknown"])
def test_every_route_but_the_probes_and_the_page_needs_a_key(locked, key):
    client = locked.client(key)
    assert len(CLOSED) > 40
    for route in [*CLOSED, ("GET", "/no/such/route"), ("POST", "/healthz/../v1/models")]:
        reply = ask(client, *route)
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), route
    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert client.get("/healthz").headers["WWW-Authenticate"] == "Bearer"
    assert "WWW-Authenticate" not in locked.api.get("/healthz").headers


def test_a_predict_key_only_predicts(holder):
    allowed = {path for _, path in let_in(holder("predict"), CLOSED)} - FOR_ANY_KEY
    assert {path for path in allowed if not path.startswith("/v2")} == {
        "/v1/models/{model}/predict"
    }
    assert "/v2/models/{model}/infer" in allowed


def test_a_read_key_neither_changes_nor_predicts(holder):
    allowed = let_in(holder("read"), CLOSED)
    assert {path for method, path in allowed if method != "GET"} <= {"/v1/ood-estimates/line"}
    assert ("GET", "/metrics") in allowed
    assert ("GET", "/v1/audit") not in allowed


def test_a_key_for_one_model_learns_nothing_of_another(locked, holder):
    job = jobs.submit(locked.store, "pets", "fit", {}).id
    client = holder("admin", "mine")
    allowed = {path for _, path in let_in(client, CLOSED, job)} - FOR_ANY_KEY
    across_models = {"/v1/models", "/v1/jobs", "/v1/ood-estimates/line", "/v1/ood-estimates/groups"}
    assert allowed <= across_models | {"/v1/inspect", "/v2"}
    assert "pets" not in client.get("/v1/ood-estimates/groups").raise_for_status().text
    client.put("/v1/models/mine", json={"classes": ["a", "b"]}).raise_for_status()
    assert [model["name"] for model in client.get("/v1/models").json()["items"]] == ["mine"]
    assert client.get("/v1/jobs").json()["items"] == []
    assert client.get("/v1/jobs?model=pets").status_code == 403
    assert {entry["model"] for entry in client.get("/v1/audit?model=mine").json()["items"]} == {
        "mine"
    }
    assert jobs.cancel(locked.store, job).status == "cancelled"


def test_a_key_from_the_cli_works_at_once_and_is_revoked_everywhere(start_server):
    server = start_server(worker=False)
    stock(server.store)
    secret = server.run("keys", "create", "shop", "--scope", "predict").stdout.strip()
    shop = server.client(secret)
    eventually(lambda: server.api.get(PETS).status_code == 401, 5)
    assert shop.post(f"{PETS}/predict", json=LOGITS).status_code == 200
    assert server.run("keys", "revoke", "shop").returncode == 0
    eventually(lambda: shop.post(f"{PETS}/predict", json=LOGITS).status_code == 401, 5)
    assert server.api.get(PETS).status_code == 401, "revoking the last key must not open it up"
    [listed] = orjson.loads(server.run("keys", "list", "--json").stdout)
    assert (listed["name"], bool(listed["revoked_at"])) == ("shop", True)
    files = [path for path in server.data_dir.parent.rglob("*") if path.is_file()]
    assert not any(secret.encode() in path.read_bytes() for path in files)


def test_logs_carry_request_ids_and_key_names_but_no_keys(locked, holder, model_name):
    client = holder("read")
    secret = client.headers["Authorization"].split()[1]
    client.get(PETS, params={"key": secret}, headers={"X-Request-ID": "trace-7"})
    locked.client(f"{secret}x").get(PETS)
    line = eventually(lambda: [line for line in locked.log.splitlines() if "trace-7" in line])[0]
    entry = orjson.loads(line)
    assert (entry["path"], entry["status"], entry["key"]) == (PETS, 200, f"{model_name}-read")
    assert secret not in locked.log
    assert ROOT not in locked.log


def test_the_trail_says_who_promoted_replaced_and_deleted_what(locked, holder, model_name):
    stock(locked.store, model_name)
    client, path = holder("write"), f"/v1/models/{model_name}"
    client.put(f"{path}/datasets/val", **dataset(20))
    replies = [
        client.put(f"{path}/live", json={"version": 2}),
        client.put(f"{path}/counts", json={"counts": [3, 2, 1]}),
        client.put(f"{path}/datasets/val?replace=true", **dataset(30)),
        client.delete(f"{path}/versions/1"),
        client.delete(path),
    ]
    trail = locked.api.get("/v1/audit", params={"model": model_name, "limit": 5}).json()["items"][
        ::-1
    ]
    assert [entry["action"] for entry in trail] == [
        "version.promote",
        "counts.replace",
        "dataset.replace",
        "version.delete",
        "model.delete",
    ]
    assert trail[0]["detail"] == {"version": 2, "previous": 0}
    assert {entry["actor"] for entry in trail} == {f"{model_name}-write"}
    assert [entry["request_id"] for entry in trail] == [r.headers["X-Request-ID"] for r in replies]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "calibrant.example"}, 200),
        ({"Origin": "https://calibrant.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(locked, headers, status):
    assert locked.api.get(PETS, headers=headers).status_code == status
    assert locked.api.post(f"{PETS}/predict", json=LOGITS, headers=headers).status_code == status


@pytest.mark.parametrize("exposed", [{"host": "0.0.0.0"}, {"allowed_hosts": "calibrant.example"}])
def test_it_will_not_serve_other_machines_without_a_key(tmp_path, exposed):
    # The test holds the port, so that even a broken check could not open it to other machines.
    with socket.create_server(("127.0.0.1", 0)) as held:
        ended = Server(tmp_path, port=held.getsockname()[1], **exposed).run("serve")
    assert ended.returncode != 0
    assert "Set CALIBRANT_API_KEY" in ended.stderr


def test_a_key_is_not_made_in_the_wrong_folder(tmp_path):
    nowhere, create = Server(tmp_path), ("keys", "create", "shop", "--scope", "predict")
    refused = nowhere.run(*create)
    assert (refused.returncode, refused.stdout) == (4, "")
    assert "no Calibrant service" in refused.stderr
    assert not nowhere.data_dir.exists()
    assert nowhere.run(*create, "--create-database").stdout.startswith(keys.PREFIX)
