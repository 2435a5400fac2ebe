"""Every route, over HTTP. A route that starts a job is timed until the job has succeeded."""

from contextlib import ExitStack

from benchmarks.everything.scene import AMOUNT_COSTS, COLUMNS, LINE, TARGET
from benchmarks.support.bodies import as_json, as_npy, as_v2_binary
from benchmarks.support.service import finished

MODEL = "/v1/models/{model}"
DATASET = MODEL + "/datasets/{dataset}"
VERSION = MODEL + "/versions/{version}"
REQUEST = "/label-requests/{request_id}"
JOB = "/v1/jobs/{job}"
V2 = "/v2/models/{model}"
TABLES = {
    "counts": "classes.csv",
    "hierarchy": "hierarchy.csv",
    "costs": "costs.csv",
    "head": "head.npz",
}
PIECE = 1 << 20
METHODS = ("temperature", "ala", "mla", "1vs1", "vector", "count-aware", "auto")


def expected(server):
    paths = server.api.get("/openapi.json").json()["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


def in_pieces(content, headers):
    """httpx copies what is left of a body after every write, which takes seconds for 200 MB."""
    pieces = (content[start : start + PIECE] for start in range(0, len(content), PIECE))
    return pieces, headers | {"Content-Length": str(len(content))}


def run(scene):
    api = scene.server.api
    names = {"model": "routes", "dataset": "val", "version": 1, "job": None}

    def call(method, route, note="", *, file=None, body=None, at=(), **options):
        def send():
            with ExitStack() as files:
                if file:
                    options["files"] = {
                        "file": files.enter_context((scene.folder / file).open("rb"))
                    }
                if body:
                    options["content"], options["headers"] = in_pieces(*body)
                reply = api.request(method, route.format(**names | dict(at)), **options)
            if reply.is_error:
                raise RuntimeError(reply.text)
            if reply.status_code == 202:
                names["job"] = reply.json()["id"]
                finished(scene.server, reply)
            return reply

        return scene.time("routes", f"{method} {route}" + (note and f": {note}"), send)

    for step in (_store, _fit, _predict, _evaluate, _label_requests, _look, _delete, _other_kinds):
        step(call, scene)


def _store(call, scene):
    call("PUT", MODEL, file="classes.csv")
    for resource, file in TABLES.items():
        call("PUT", f"{MODEL}/{resource}", file=file)
    call("PUT", DATASET, file="val.npz")
    call("PUT", DATASET, "dry run", file="val.npz", params={"dry_run": True})
    call("POST", "/v1/inspect", file="classes.csv")
    call("POST", f"{MODEL}/inspect", file="costs.csv")
    call("PUT", DATASET, "unlabelled", file="shifted.npz", at={"dataset": "shifted"})


def _fit(call, scene):
    for method in METHODS:
        call("POST", f"{MODEL}/fits", method, json={"dataset": "val", "method": method})
    call("PUT", f"{MODEL}/live", json={"version": METHODS.index("mla") + 1})
    prior = {"dataset": "shifted", "method": "match-prior", "prior": "balanced"}
    call("POST", f"{MODEL}/fits", "match-prior", json=prior)
    call("PATCH", VERSION, json={"tags": {"run": "42"}})
    call("GET", VERSION + "/export", "onnx", params={"format": "onnx"})
    (scene.folder / "v1.safetensors").write_bytes(call("GET", VERSION + "/export").content)
    call("POST", f"{MODEL}/versions/import", file="v1.safetensors")


def _predict(call, scene):
    logits, ids, labels = scene.batch
    every = scene.data.outputs.logits
    call("GET", V2 + "/ready")
    call("GET", V2 + "/versions/{version}/ready")
    call("POST", f"{MODEL}/predict", "ids", json={"logits": logits.tolist(), "ids": ids})
    call("POST", f"{MODEL}/predict", "1 row", body=as_json(logits[:1]))
    call("POST", f"{MODEL}/predict", "256 rows, JSON", body=as_json(logits))
    call("POST", f"{MODEL}/predict", "every row, npy", body=as_npy(every))
    call("POST", f"{MODEL}/predict", "256 rows, top 5 listed", json={"logits": scene.listed})
    call("POST", V2 + "/infer", "every row, binary", body=as_v2_binary(every))
    call("POST", V2 + "/versions/{version}/infer", "256 rows", body=as_v2_binary(logits))
    for format in ("csv", "npz", "parquet"):
        call("POST", DATASET + "/scores", format, json={"format": format, "top_k": 3})
    call("POST", DATASET + "/scores", "probabilities", json={"include": ["probabilities"]})
    call("GET", JOB + "/download")
    call("POST", f"{MODEL}/traffic/labels", json={"ids": ids, "labels": labels})
    call("GET", f"{MODEL}/traffic")
    call("POST", f"{MODEL}/traffic/datasets", json={"name": "served", "labelled_only": False})


def _evaluate(call, scene):
    for route in ("report", "report.html", "compare"):
        call("GET", f"{DATASET}/{route}")
    call("GET", f"{MODEL}/boundary-angles")
    call("GET", DATASET + "/ood-estimate", at={"dataset": "shifted"})
    call("POST", DATASET + "/ood-estimate/adapt", json={}, at={"dataset": "shifted"})
    call("POST", "/v1/ood-estimates/line", json={"models": LINE})


def _label_requests(call, scene):
    for source in (DATASET, f"{MODEL}/traffic"):
        if reply := call("POST", f"{source}/label-requests", json={"rows": 100}):
            request = reply.json()
            labels = scene.data.labels[list(map(int, request["rows"]))].tolist()
            asked = {"json": {"labels": labels}, "at": {"request_id": request["id"]}}
            call("PUT", source + REQUEST, **asked)
    if reply:
        call("PUT", MODEL + REQUEST, **asked)
        for method in ("GET", "DELETE"):
            call(method, MODEL + REQUEST, at=asked["at"])


def _other_kinds(call, scene):
    def life(kind, classes, data, fits, task=None, columns=None):
        call("PUT", MODEL, kind, file=classes, params=task)
        call("PUT", DATASET, kind, file=data, params=columns)
        if columns:
            call("PUT", f"{MODEL}/costs", kind, json=AMOUNT_COSTS)
        for name, fit in fits.items():
            call("POST", f"{MODEL}/fits", f"{kind}, {name}", json={"dataset": "val", **fit})
        call("PUT", f"{MODEL}/live", kind, json={"version": len(fits)})
        call("GET", f"{DATASET}/report", kind)
        call("POST", f"{DATASET}/scores", kind, json={})
        call("GET", VERSION + "/export", f"{kind}, onnx", params={"format": "onnx"})
        call("DELETE", MODEL, kind)

    binary = {"auto": {}, "target": {"target": TARGET}, "min-cost": {"method": "min-cost"}}
    life("binary with columns", "two.csv", "payments.parquet", binary, columns=COLUMNS)
    life("tokens", "classes.csv", "tokens.npz", {"vector": {"method": "vector"}})
    life("tags", "classes.csv", "tags.npz", {"f1": {"objective": "f1"}}, {"task": "multilabel"})


def _look(call, scene):
    for route in (
        *("/healthz", "/readyz", "/metrics", "/v1/caller", "/v1/workers", "/v1/audit"),
        *(
            "/v1/methods",
            "/v1/ood-estimates/groups",
            "/v1/models",
            "/v1/jobs",
            JOB,
            MODEL,
            DATASET,
            DATASET + "/arrays",
            VERSION,
        ),
        *(f"{MODEL}/{resource}" for resource in (*TABLES, "datasets", "versions", "live")),
        *("/v2", "/v2/health/live", "/v2/health/ready", V2, V2 + "/versions/{version}"),
    ):
        call("GET", route)
    call("POST", f"{MODEL}/hierarchy/latent", json={"dataset": "val", "replace": True})
    call("POST", JOB + "/cancel")


def _delete(call, scene):
    resources = (f"{MODEL}/{resource}" for resource in (*TABLES, "traffic", "live"))
    for route in (JOB, *resources, VERSION, DATASET, MODEL):
        call("DELETE", route)
