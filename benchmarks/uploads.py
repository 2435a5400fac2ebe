"""How long a dataset takes to upload, beside copying its file, and what it costs the API process.

python -m benchmarks.uploads [--million] [FILE_NAME ...]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.lib.format import write_array_header_1_0
from pyarrow import csv, feather, parquet

from benchmarks.support.service import running_server
from benchmarks.support.timing import print_table, seconds, verdict

CLASSES = [f"c{number}" for number in range(1000)]
MB = 1e6


def arrays(rows, dtype=np.float32):
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((rows, len(CLASSES)), np.float32).astype(dtype)
    return {"logits": logits, "labels": rng.integers(len(CLASSES), size=rows)}


def wide(rows):
    logits, labels = arrays(rows).values()
    return pa.table({**dict(zip(CLASSES, logits.T, strict=True)), "label": labels})


def listed(rows):
    logits, labels = arrays(rows).values()
    column = pa.FixedSizeListArray.from_arrays(logits.ravel(), len(CLASSES))
    return pa.table({"logits": column, "label": labels})


def write_json_lines(path, rows):
    with path.open("w") as file:
        for logits, label in zip(*arrays(rows).values(), strict=True):
            print(json.dumps({"logits": logits.tolist(), "label": int(label)}), file=file)


def write_million(path):
    block = arrays(10_000)["logits"]
    with path.open("wb") as file:
        shape = (100 * len(block), len(CLASSES))
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for _ in range(100):
            file.write(block)


RAW = {
    "float32.npy": lambda path: np.save(path, arrays(50_000)["logits"]),
    "float32.npz": lambda path: np.savez(path, **arrays(50_000)),
    "float16.npz": lambda path: np.savez(path, **arrays(100_000, np.float16)),
    "float32.safetensors": lambda path: safetensors.numpy.save_file(arrays(50_000), path),
}
DECODED = {
    "compressed.npz": lambda path: np.savez_compressed(path, **arrays(50_000)),
    "list-column.parquet": lambda path: parquet.write_table(listed(50_000), path),
    "wide.parquet": lambda path: parquet.write_table(wide(35_000), path),
    "list-column.arrow": lambda path: feather.write_feather(listed(50_000), path),
    "wide.csv": lambda path: csv.write_csv(wide(18_000), path),
    "list-column.jsonl": lambda path: write_json_lines(path, 10_000),
}
FILES = {**RAW, **DECODED, "million.npy": write_million}


def copy_time(path):
    copy = path.with_suffix(".copy")
    start = time.perf_counter()
    shutil.copyfile(path, copy)
    with copy.open("rb") as file:
        os.fsync(file.fileno())
    taken = time.perf_counter() - start
    copy.unlink()
    return taken


def upload_time(server, path):
    url = f"{server.url}/v1/models/m/datasets/d"
    command = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "-XPUT", f"-Ffile=@{path}", url]
    command += [f"-HAuthorization: {server.api.headers.get('authorization', '')}"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    taken = time.perf_counter() - start
    server.api.delete(url).raise_for_status()
    return taken


@contextmanager
def watching(server):
    """The server's growth in resident memory, and how long each health check took meanwhile."""
    processes = [server.process, *server.process.children()]
    idle = sum(process.memory_info().rss for process in processes)
    growths, waits, done = [], [], threading.Event()

    def watch():
        while not done.wait(0.02):
            growths.append(sum(process.memory_info().rss for process in processes) - idle)
            waits.append(server.api.get("/healthz").elapsed.total_seconds())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield growths, waits
    finally:
        done.set()
        thread.join()


def measure(name):
    """On a fresh server, so that the memory of one upload cannot hide that of the next."""
    with tempfile.TemporaryDirectory() as folder, running_server(worker=False) as server:
        path = Path(folder, name)
        FILES[name](path)
        with path.open("rb") as file:
            os.fsync(file.fileno())
        server.api.put("/v1/models/m", json={"classes": CLASSES}).raise_for_status()
        with watching(server) as (growths, waits):
            upload_time(server, path)
        pairs = [
            (copy_time(path), upload_time(server, path)) for _ in range(5 if name in RAW else 1)
        ]
        size = path.stat().st_size
    copy, upload = map(statistics.median, zip(*pairs, strict=True))
    return (
        name,
        f"{size / MB:,.0f} MB",
        seconds(upload),
        seconds(copy),
        f"{upload / copy:.1f}x, {verdict(upload < 3 * copy)}",
        f"{max(growths) / MB:.0f} MB, {verdict(max(growths) < 100 * MB)}",
        seconds(max(waits)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FILE_NAME", default=[*RAW, *DECODED])
    parser.add_argument("--million", action="store_true", help="add 1,000,000 × 1,000 (4 GB)")
    options = parser.parse_args()
    header = ["file", "size", "upload", "copy and sync", "ratio (under 3x)"]
    header += ["memory growth (under 100 MB)", "slowest health check"]
    print_table(header, map(measure, options.names + ["million.npy"] * options.million))


if __name__ == "__main__":
    main()
