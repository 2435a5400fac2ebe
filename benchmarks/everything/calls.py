"""Every call of the Python client."""

import inspect
from operator import attrgetter
from types import SimpleNamespace

import calibrant
from benchmarks.everything.routes import TABLES
from benchmarks.everything.scene import LINE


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
    held, folder = SimpleNamespace(client=connect(scene.server), load=calibrant.load), scene.folder
    logits, ids, labels = scene.batch

    def call(name, *arguments, note="", **options):
        def work():
            return attrgetter(name)(held)(*arguments, **options)

        return scene.time("client", name + (note and f": {note}"), work)

    call("client.create_model", "calls", folder / "classes.csv")
    held.model = call("client.model", "calls")
    for resource, file in TABLES.items():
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
    call("model.predict", logits, ids=ids, note="256 rows")
    call("model.predict", scene.data.outputs.logits, note="every row")
    call("model.score", "val", folder / "scores.parquet")
    call("model.import_version", call("model.export", folder / "v1.safetensors"))
    held.local = call("load", folder / "v1.safetensors")
    call("local.predict", scene.data.outputs.logits, note="every row")

    call("model.report", "val")
    call("model.save_report", "val", folder / "report.html")
    call("model.compare", "val")
    call("model.estimate", "shifted")
    call("model.adapt", "shifted")
    call("client.line", LINE)
    call("model.traffic.label", ids, labels)
    call("model.traffic.get")
    call("model.traffic.save", "served", labelled_only=False)
    call("model.hierarchy.build", "val", replace=True)

    call("model.download_dataset", "val", folder / "val.safetensors")
    call("model.dataset", "val")
    call("client.job", job["id"])
    for name in ("info", "datasets", "versions", "version", "live", "boundary_angles", "rollback"):
        call(f"model.{name}")
    for name in ("models", "methods", "jobs", "audit", "workers"):
        call(f"client.{name}")

    for resource in (*TABLES, "traffic"):
        call(f"model.{resource}.delete")
    call("model.delete_version", 2)
    call("model.delete_dataset", "val")
    call("model.delete")
    call("client.close")
