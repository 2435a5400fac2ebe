"""Every call of the Python client and of the library."""

import inspect
from operator import attrgetter
from types import SimpleNamespace

import calibrant
from benchmarks.everything.routes import TABLES
from benchmarks.everything.scene import AMOUNT_COSTS, COLUMNS, LINE, TARGET


def connect(server):
    return calibrant.Client(server.url, server.settings["api_key"], progress=False)


def expected(server):
    def calls(path, owner):
        for name, member in inspect.getmembers(owner):
            if not name.startswith("_") and type(member).__module__.endswith("resources"):
                yield from calls(f"{path}.{name}", member)
            elif not name.startswith("_") and inspect.ismethod(member):
                yield f"{path}.{name}"

    with connect(server) as client:
        return {*calls("client", client), *calls("model", client.model("any"))}


def run(scene):
    held, folder = SimpleNamespace(client=connect(scene.server), calibrant=calibrant), scene.folder
    logits, ids, labels = scene.batch

    def call(name, *arguments, note="", **options):
        def work():
            return attrgetter(name)(held)(*arguments, **options)

        return scene.time("client", name + (note and f": {note}"), work)

    call("client.create_model", "calls", folder / "classes.csv")
    held.model = call("client.model", "calls")
    for resource, file in TABLES.items():
        call(f"model.{resource}.check", folder / file)
        call(f"model.{resource}.put", folder / file)
        call(f"model.{resource}.get")
    call(
        "model.upload", "val", labels=scene.data.labels, note="arrays", **scene.data.outputs.arrays
    )
    call("model.upload", "shifted", folder / "shifted.npz", note="a file")

    call("model.fit", "val", "mla", note="mla")
    job = call("model.submit", "val", "temperature")
    call("model.fitted", job, note="temperature")
    call("model.promote", 1)
    call("model.annotate", tags={"run": "42"})
    call("client.inspect", folder / "classes.csv", folder / "val.npz")
    call("model.predict", scene.listed, note="256 rows, top 5 listed")
    call("model.export", folder / "triton", format="triton", note="triton")
    call("model.predict", logits, ids=ids, note="256 rows")
    call("model.predict", scene.data.outputs.logits, note="every row")
    call("model.score", "val", folder / "scores.parquet")
    call("model.import_version", call("model.export", folder / "v1.safetensors"))
    held.local = call("calibrant.load", folder / "v1.safetensors")
    call("local.predict", scene.data.outputs.logits, note="every row")

    call("model.report", "val")
    call("model.save_report", "val", folder / "report.html")
    call("model.compare", "val")
    call("model.estimate", "shifted")
    call("model.adapt", "shifted")
    call("client.line", LINE)
    call("model.traffic.label", ids, labels)
    call("model.traffic.get")
    if request := call("model.request_labels", "val"):
        call("model.answer_labels", request, scene.data.labels[request.rows])
        call("model.label_request", request)
        call("model.delete_label_request", request)
    call("model.traffic.save", "served", labelled_only=False)
    call("model.hierarchy.build", "val", replace=True)

    call("model.download_dataset", "val", folder / "val.safetensors")
    call("model.dataset", "val")
    call("client.job", job["id"])
    for name in ("info", "datasets", "versions", "version", "live", "boundary_angles", "rollback"):
        call(f"model.{name}")
    for name in ("models", "methods", "jobs", "audit", "workers", "comparable_models"):
        call(f"client.{name}")

    for resource in (*TABLES, "traffic"):
        call(f"model.{resource}.delete")
    call("model.delete_version", 2)
    call("model.delete_dataset", "val")
    call("model.delete")
    _payments(call, held, scene)
    _library(call, held, scene)
    call("client.close")


def _payments(call, held, scene):
    note, path = "binary with columns", scene.folder / "payments.parquet"
    held.model = call("client.create_model", "calls", ["ok", "fraud"], note=note)
    call("model.costs.put", AMOUNT_COSTS, note=note)
    call("model.upload", "val", path, **COLUMNS, note=note)
    call("model.promote", call("model.fit", "val", "min-cost", note=note).version, note=note)
    call("model.predict", path, amounts="amount", note=note)
    call("model.delete", note=note)
    options = {"classes": ["ok", "fraud"], "target": TARGET, **COLUMNS}
    held.local = call("calibrant.fit", path, **options, note=note)
    call("local.predict", path, note=note)


def _library(call, held, scene):
    logits, labels, folder = scene.data.outputs.logits, scene.data.labels, scene.folder
    call("calibrant.fit", logits, labels, method="temperature", note="temperature")
    held.local = call("calibrant.fit", logits, labels, counts=scene.spec.counts, note="auto")
    call("local.report", logits, labels)
    call("local.compare", logits, labels)
    call("local.estimate", folder / "shifted.npz")
    if request := call("local.request_labels", logits):
        call("local.answer_labels", request, labels[request.rows])
    call("local.save", folder / "local.safetensors")
    held.local = call("calibrant.fit", folder / "tags.npz", task="multilabel", note="tags")
    call("local.predict", folder / "tags.npz", note="tags")
