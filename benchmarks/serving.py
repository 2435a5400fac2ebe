"""Predictions a second at 2, 10 and 1,000 classes, beside MLServer, KServe and LitServe.

    python -m benchmarks.serving [--seconds 3] [--rounds 2] [--only SECTION]

The peers are installed into environments of their own on first use. Needs wrk.
"""

import argparse
import os
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.servers import REQUIREMENTS
from benchmarks.support.bodies import as_json, as_npy, as_v2_binary, as_v2_json
from benchmarks.support.data import long_tailed
from benchmarks.support.load import Call, load
from benchmarks.support.peers import peer_python
from benchmarks.support.service import costs, edges, finished, listed_costs, running_server, upload
from benchmarks.support.timing import print_table, seconds, verdict
from tests.support.server import eventually, free_port

CLASSES = 1_000
GAMMA = 0.1
MODEL = "/v1/models/bench"
PLAIN_UVICORN = """
import uvicorn
configure = uvicorn.Config.__init__
uvicorn.Config.__init__ = lambda *given, **named: configure(*given, **named | {"http": "httptools"})
from calibrant.cli import main
main()
"""


def batches(classes):
    return [long_tailed(rows, classes, seed=1)[1].outputs.logits for rows in (1, 256)]


ONE, MANY = batches(CLASSES)


@contextmanager
def serving(classes, **settings):
    """A server whose live version is MLA, and its model's spec."""
    spec, data = long_tailed(10_000, classes)
    with running_server(**settings) as server:
        model = {"classes": spec.classes, "counts": spec.counts.tolist()}
        server.api.put(MODEL, json=model).raise_for_status()
        upload(server.api, "bench", "val", data)
        version = fit(server, "val", "mla", params={"gamma": GAMMA, "center": False})
        server.api.put(f"{MODEL}/live", json={"version": version}).raise_for_status()
        yield server, spec


def ours(server, encode, logits, query=""):
    path = "/v2/models/bench/infer" if encode in (as_v2_json, as_v2_binary) else f"{MODEL}/predict"
    body, headers = encode(logits)
    key = {"Authorization": server.api.headers["Authorization"]}
    return Call(server.port, path + query, body, headers | key)


def fit(server, dataset, method, **more):
    request = {"dataset": dataset, "method": method, **more}
    return finished(server, server.api.post(f"{MODEL}/fits", json=request))["version"]


@contextmanager
def peer(name, scale):
    """Start a peer. Gives its process, and a function that makes calls to it."""
    python, port = peer_python(name, *REQUIREMENTS[name]), free_port()
    script = Path(__file__).parent / "servers" / f"on_{name}.py"

    def call(encode, logits):
        path = "/predict" if name == "litserve" else "/v2/models/bench/infer"
        return Call(port, path, *encode(logits))

    def answers():
        assert process.poll() is None, Path(folder, "log").read_text()
        with suppress(httpx.HTTPError):
            return call(as_json if name == "litserve" else as_v2_json, scale[None]).once()

    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        np.save(Path(folder, "scale.npy"), scale)
        variables = os.environ | {"PEER_PORT": str(port), "PEER_SCALE": "scale.npy"}
        process = psutil.Popen([python, script], cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            eventually(answers)
            yield process, call
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*process.children(recursive=True), process):
                    each.kill()
            process.wait()


def indices(call):
    reply = call.once().json()
    if "outputs" in reply:
        return next(output["data"] for output in reply["outputs"] if output["name"] == "indices")
    return reply["indices"]


def best_of(runs, options):
    """The best of each run's rounds. Runs take turns, so that a busy spell favours none."""
    rounds = [
        {name: load(call, process, options.seconds) for name, (call, process) in runs.items()}
        for _ in range(options.rounds)
    ]
    return {name: max((each[name] for each in rounds), key=lambda r: r.rate) for name in runs}


def against_peers(server, spec, options, only=None):
    scale = (spec.counts**-GAMMA).astype(np.float32)
    names = {as_json: "JSON", as_v2_json: "v2 JSON", as_npy: "npy", as_v2_binary: "v2 binary"}
    ways = {
        "Calibrant": ([as_json, as_v2_json], list(names)),
        "MLServer": ([as_v2_json], [as_v2_json]),
        "KServe": ([as_v2_json], [as_v2_json, as_v2_binary]),
        "LitServe": ([as_json], [as_json]),
    }
    ways = {name: ways[name] for name in only or ways}
    classes, runs = len(spec.classes), {}
    with ExitStack() as peers:
        for name, encodings in ways.items():
            if name == "Calibrant":
                process, call = server.process, lambda *how: ours(server, *how)
            else:
                process, call = peers.enter_context(peer(name.lower(), scale))
            for logits, usable in zip(batches(classes), encodings, strict=True):
                for encode in usable:
                    made = call(encode, logits)
                    assert indices(made) == (logits * scale).argmax(axis=1).tolist(), name
                    runs[name, len(logits), names[encode]] = made, process
        found = best_of(runs, options)

    print_table(
        ("classes", "server", "rows", "encoding", "requests a second", "server CPU a request"),
        ((classes, *key, f"{run.rate:,.0f}", seconds(run.cpu)) for key, run in found.items()),
    )

    def comparisons():
        for (name, rows, encoding), run in found.items():
            if name == "Calibrant":
                rivals = {
                    key: r.rate for key, r in found.items() if key[0] != name and key[1] == rows
                }
                rival = max(rivals, key=rivals.get)
                target = 3 if rows == 1 else 2 if "JSON" in encoding or classes < CLASSES else 20
                ratio = run.rate / rivals[rival]
                yield (
                    classes,
                    rows,
                    encoding,
                    rival[0],
                    f"{ratio:.1f}x",
                    f"{target}x",
                    verdict(ratio >= target),
                )

    print_table(
        ("classes", "rows", "encoding", "fastest peer", "ratio", "target", ""), comparisons()
    )


def few_classes(_, __, options):
    """Beside MLServer alone, which is the fastest of the peers."""
    for classes in (2, 10):
        with serving(classes) as (server, spec):
            against_peers(server, spec, options, ("Calibrant", "MLServer"))


def joined_writes(server, _, options):
    """What `GatheringProtocol` gains over uvicorn's own protocol class."""
    with serving(CLASSES, program=(sys.executable, "-c", PLAIN_UVICORN)) as (plain, _):
        servers = {"joined": server, "uvicorn's own": plain}
        found = best_of(
            {n: (ours(s, as_json, ONE), s.process) for n, s in servers.items()}, options
        )
    print_table(
        ("writes, 1 row of JSON", "requests a second", "server CPU a request"),
        ((name, f"{run.rate:,.0f}", seconds(run.cpu)) for name, run in found.items()),
    )


def other_rules(server, spec, options):
    server.api.put(f"{MODEL}/hierarchy", json=edges(spec.classes)).raise_for_status()
    versions = {method: fit(server, "val", method) for method in ("mla", "1vs1", "min-lca")}
    for name, table in {"listed pairs": listed_costs, "full matrix": costs}.items():
        server.api.put(f"{MODEL}/costs", json=table(spec.classes)).raise_for_status()
        versions[f"min-cost, {name}"] = fit(server, "val", "min-cost")
    runs = {
        (name, encoding): (ours(server, encode, MANY, f"?version={version}"), server.process)
        for encoding, encode in {"npy": as_npy, "JSON": as_json}.items()
        for name, version in versions.items()
    }
    found = best_of(runs, options)

    def rows():
        for (name, encoding), run in found.items():
            share = run.rate / found["mla", encoding].rate
            target = ("", "") if name == "mla" else ("0.33", verdict(share >= 1 / 3))
            yield name, encoding, f"{run.rate:,.0f}", seconds(run.cpu), f"{share:.2f}", *target

    header = ("version", "256 rows", "requests a second", "server CPU a request", "share of MLA's")
    print_table((*header, "target", ""), rows())


@contextmanager
def meanwhile(*chores):
    """Repeat each chore in a thread of its own."""
    stop, done = threading.Event(), [0] * len(chores)

    def repeat(number):
        while not stop.is_set():
            chores[number]()
            done[number] += 1

    threads = [threading.Thread(target=repeat, args=(n,)) for n in range(len(chores))]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert all(done), "some work in the background failed"


def latency(server, spec, options):
    large = long_tailed(50_000, CLASSES)[1]
    upload(server.api, "bench", "large", large)
    batch = large.outputs.logits[:2_000]
    small = ours(server, as_json, ONE)
    settings = {
        "a fit and a report, 50,000 rows": (
            lambda: fit(server, "large", "vector"),
            lambda: server.api.get(f"{MODEL}/datasets/large/report").raise_for_status(),
        ),
        "batches of 2,000 rows, JSON": (ours(server, as_json, batch).once,),
        "batches of 2,000 rows, npy": (ours(server, as_npy, batch).once,),
    }

    def rows():
        for connections in (1, 8):
            idle = load(small, server.process, options.seconds, connections).p99
            yield connections, "nothing", seconds(idle), "", "", ""
            for name, chores in settings.items():
                with meanwhile(*chores):
                    busy = load(small, server.process, 2 * options.seconds, connections).p99
                ratio = busy / idle
                yield connections, name, seconds(busy), f"{ratio:.1f}x", "10x", verdict(ratio < 10)

    print_table(("connections", "meanwhile", "p99 of 1 row", "against idle", "target", ""), rows())


def main():
    sections = {
        "peers": against_peers,
        "few-classes": few_classes,
        "writes": joined_writes,
        "rules": other_rules,
        "latency": latency,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=sections)
    options = parser.parse_args()

    with serving(CLASSES) as (server, spec):
        for name, section in sections.items():
            if options.only in (None, name):
                section(server, spec, options)


if __name__ == "__main__":
    main()
