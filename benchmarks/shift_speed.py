"""What an estimate costs at 50,000 x 1,000, and what monitoring costs `predict`."""

import argparse

import numpy as np
import psutil
from scipy.special import softmax

from benchmarks.support.bodies import as_json, as_npy
from benchmarks.support.data import long_tailed
from benchmarks.support.load import Call, load
from benchmarks.support.service import finished, running_server, upload
from benchmarks.support.timing import best_time, print_table, seconds, verdict

CLASSES = 1000
MODEL = "/v1/models/m"


def prepare(server, spec, reference):
    server.api.put(MODEL, json={"classes": spec.classes}).raise_for_status()
    upload(server.api, "m", "val", reference)
    body = {"dataset": "val", "method": "temperature"}
    finished(server, server.api.post(f"{MODEL}/fits", json=body))
    server.api.put(f"{MODEL}/live", json={"version": 1}).raise_for_status()


def estimates(rows):
    """Through the route, against SciPy's softmax of the same array in this process."""
    (spec, reference), (_, target) = (long_tailed(rows, CLASSES, seed=seed) for seed in (0, 1))
    logits = target.outputs.logits
    logits += np.random.default_rng(0).normal(0, 3, CLASSES).astype(np.float32)
    with running_server() as server:
        prepare(server, spec, reference)
        upload(server.api, "m", "target", target)
        unit, _ = best_time(lambda: softmax(logits, axis=1))

        def ask():
            server.api.get(f"{MODEL}/datasets/target/ood-estimate").raise_for_status()

        taken = {"the first, which prepares the reference": best_time(ask, 1)[0]}
        taken["later ones"] = best_time(ask)[0]
    print_table(
        [
            f"an estimate at {rows:,} × {CLASSES:,}",
            "time",
            f"softmaxes ({seconds(unit)})",
            "under 20",
        ],
        (
            [name, seconds(t), f"{t / unit:.1f}", verdict(t < 20 * unit)]
            for name, t in taken.items()
        ),
    )


def monitoring(rounds, duration):
    """Two servers take turns, and all of each one's CPU time counts, between its turns too.

    Each kind of request starts with an empty sample, which is when monitoring costs the most.
    """
    spec, data = long_tailed(5000, CLASSES)
    with running_server(traffic_retention_days=0) as off, running_server() as on:
        for server in (off, on):
            prepare(server, spec, data)

        def row(name, encode, rows):
            body, headers = encode(data.outputs.logits[:rows])
            on.api.delete(f"{MODEL}/traffic").raise_for_status()
            started, rates = {server: cpu_time(server) for server in (off, on)}, {off: [], on: []}
            for turn in range(rounds):
                for server in (off, on) if turn % 2 else (on, off):
                    key = {"Authorization": server.api.headers["Authorization"]}
                    call = Call(server.port, f"{MODEL}/predict", body, headers | key)
                    rates[server].append(load(call, process(server), duration).rate)
            without, with_it = (np.mean(rates[server]) for server in (off, on))
            spent = [(cpu_time(s) - started[s]) / sum(rates[s]) for s in (off, on)]
            lost, extra = 1 - with_it / without, spent[1] / spent[0] - 1
            rated = [f"{without:,.0f}", f"{with_it:,.0f}"]
            return [name, *rated, f"{lost:.1%}", f"{extra:.1%}", verdict(lost < 0.05)]

        work = [("1 row, JSON", as_json, 1), ("256 rows, npy", as_npy, 256)]
        print_table(
            ["requests a second", "off", "on", "lost", "more CPU a request", "under 5% lost"],
            (row(*each) for each in work),
        )


def process(server):
    return psutil.Process(server.process.pid)


def cpu_time(server):
    family = [process(server), *process(server).children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in family)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=3, help="of each turn")
    options = parser.parse_args()
    estimates(options.rows)
    monitoring(options.rounds, options.seconds)


if __name__ == "__main__":
    main()
