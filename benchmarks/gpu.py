"""Fits on a GPU beside the same machine's CPU, and how often the host waits for the GPU.

    PYTHONPATH=app python -m benchmarks.gpu [--crossover | --service]

`--crossover` times `auto` on datasets of many sizes instead, to find where a GPU starts to pay.
`--service` times jobs through a real server, with its worker on the GPU and then on the CPU.
"""

import argparse
from functools import partial

import torch

from benchmarks.support.data import long_tailed
from benchmarks.support.timing import best_time, print_table, seconds
from calibrant.core.fit import fit
from calibrant.core.request import FitRequest
from calibrant.training.devices import fit_on_device
from calibrant.tuning import tune_for_arrays
from tests.devices.simulated import counting_real_syncs
from tests.support.equipped import equipped

GPU = "cuda:0"
METHODS = ("temperature", "ala", "mla", "1vs1", "vector", "count-aware", "matrix", "auto")
SHAPES = [
    (2_000, 10),
    (10_000, 10),
    (1_000, 100),
    (100_000, 2),
    (1_000_000, 2),
    (200_000, 10),
    (30_000, 30),
    (2_000, 100),
    (10_000, 100),
    (50_000, 100),
    (1_000, 1_000),
]
JOBS = {
    (50_000, 1_000, 0): ("temperature", "mla", "1vs1", "vector", "auto", "min-cost", "min-lca"),
    (20_000, 100, 512): ("lca-head", "csada"),
}
"""The methods for each number of rows, classes and features."""


def measured(name, spec, data, request):
    run = partial(fit_on_device, data, spec, request)
    torch.cuda.reset_peak_memory_stats()
    with counting_real_syncs() as syncs:
        run(device=GPU)
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.2f} GB"
    on_gpu, on_cpu = (best_time(partial(run, device=d), n)[0] for d, n in ((GPU, 3), ("cpu", 1)))
    return name, seconds(on_gpu), seconds(on_cpu), f"{syncs.total():,}", peak


def fits():
    spec, data = long_tailed(50_000, 1_000)
    for method in METHODS:
        yield measured(f"`{method}`, 50,000 × 1,000", spec, data, FitRequest(method))
    yield measured("`csada`, 512 × 6", *equipped("csada", 512), FitRequest("csada"))


def crossover():
    for rows, classes in SHAPES:
        spec, data = long_tailed(rows, classes)
        given = data, spec, FitRequest()
        on_gpu = best_time(partial(fit_on_device, *given, device=GPU), 2)[0]
        yield (
            f"{rows:,} × {classes:,}",
            seconds(on_gpu),
            seconds(best_time(partial(fit, *given), 1)[0]),
        )


def jobs(device):
    """For each job, its time and the device that the version records."""
    from benchmarks.support.service import costs, edges, finished, running_server, upload

    found = {}
    with running_server(device=device) as server:
        for (rows, classes, features), methods in JOBS.items():
            spec, data = long_tailed(rows, classes, features=features)
            path, names = f"/v1/models/m{classes}", spec.classes
            model = {"classes": names, "counts": spec.counts.tolist()}
            for part, body in {
                "": model,
                "/hierarchy": edges(names),
                "/costs": costs(names),
            }.items():
                server.api.put(path + part, json=body).raise_for_status()
            upload(server.api, f"m{classes}", "val", data)

            def job(method, path=path):
                request = {"dataset": "val", "method": method}
                number = finished(server, server.api.post(f"{path}/fits", json=request))["version"]
                return server.api.get(f"{path}/versions/{number}").json()["device"]

            job("temperature")  # Or the first time would include the worker's start.
            for method in methods:
                taken, used = best_time(partial(job, method), 2 if device == GPU else 1)
                found[f"`{method}`, {rows:,} × {classes:,}"] = f"{seconds(taken)} on {used}"
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crossover", action="store_true")
    parser.add_argument("--service", action="store_true")
    options = parser.parse_args()
    tune_for_arrays()  # As a worker does.
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    if options.service:
        on_gpu, on_cpu = jobs(GPU), jobs("cpu")
        print_table(
            ("job", "GPU worker", "CPU worker"), ((n, on_gpu[n], on_cpu[n]) for n in on_gpu)
        )
    elif options.crossover:
        print_table(("`auto` on", "GPU", "CPU, numpy"), crossover())
    else:
        cpu = f"CPU, torch on {torch.get_num_threads()} threads"
        print_table(("fit", "GPU", cpu, "host syncs", "peak GPU memory"), fits())


if __name__ == "__main__":
    main()
