"""Small files that would be huge once read, sent to a server that has no memory to read them in."""

import gzip
import io
import struct
import zipfile

import numpy as np
import openpyxl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.lib.format import write_array_header_1_0

from calibrant import limits
from calibrant.limits import GIB, MIB
from tests.support.files import written
from tests.support.server import Server

HEADROOM = 300 * MIB


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A server that may take `HEADROOM` more than it holds after reading a small file."""
    if not hasattr(psutil, "RLIMIT_DATA"):
        pytest.skip("needs a system that can cap another process's memory")
    server = Server(tmp_path_factory.mktemp("capped"), worker=False)
    server.environment["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # The others reserve gigabytes.
    try:
        server.start().api.put("/v1/models/m", json={"classes": ["a", "b", "c"]}).raise_for_status()
        small = written(lambda file: pq.write_table(pa.table({"logits": [[1.0, 2, 3]]}), file))
        server.api.put("/v1/models/m/datasets/small", files={"file": ("small.parquet", small)})
        for process in [server.process, *server.process.children()]:
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM,) * 2)
        yield server
    finally:
        server.close()


def gzip_bomb(start, filler):
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * 20_000


def npy_header(*shape):
    return written(write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


def zip_claiming(name, content, size):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
        archive.getinfo(name).file_size = size
    return file.getvalue()


def zip_with_a_long_directory():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number in range(20):
            archive.writestr(str(number).ljust(60_000), b"")
    return file.getvalue()


def npz_of_shape(*shape):
    header = npy_header(*shape)
    return zip_claiming("logits.npy", header, len(header) + 4 * int(np.prod(shape)))


def arrow_claiming(size, new):
    table, file = pa.table({name: np.zeros(1234) for name in "abc"}), io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    frame = b"\x28\xb5\x2f\xfd"  # Each zstd frame follows its unpacked size.
    return file.getvalue().replace(
        struct.pack("<q", 8 * 1234) + frame, struct.pack("<q", size) + frame
    )


def parquet_of_nulls(rows):
    table = pa.table({name: pa.nulls(rows) for name in "abc"})
    return written(lambda file: pq.write_table(table, file))


def sparse_workbook():
    book = openpyxl.Workbook()
    book.active.append(["name", "count"])
    for row in range(2, 500):
        book.active.cell(row, 16_384, 1)
    return written(book.save)


DATA, COUNTS, HEAD = "/datasets/big", "/counts", "/head"
BOMBS = {
    "rows.csv.gz": (DATA, lambda: gzip_bomb(b"a,b,c\n", b"1,2,3\n")),
    "line.csv.gz": (DATA, lambda: gzip_bomb(b"a,b,c\n", b"1,")),
    "values.json.gz": (DATA, lambda: gzip_bomb(b'{"logits": [', b"0,")),
    "values.json": (DATA, lambda: b"[" + b"[]," * 9_000_000),
    "labels.json": (DATA, lambda: b'{"labels": [' + b"0," * limits.PREDICT_JSON_VALUES + b"0]}"),
    "keys.json": (COUNTS, lambda: b"{" + b'"a":1,' * (limits.TABLE_CONTAINERS + 9) + b'"a":1}'),
    "lists.json": ("/costs", lambda: b"[" + b"[]," * limits.TABLE_CONTAINERS + b"[]]"),
    "line.jsonl.gz": (DATA, lambda: gzip_bomb(b"", b" ")),
    "nested.json": (DATA, lambda: b'{"logits": ' + b"[" * 5000 + b"]" * 5000 + b"}"),
    "bytes.npz": (DATA, lambda: zip_claiming("logits.npy", b"", 100 * GIB)),
    "members.npz": (DATA, zip_with_a_long_directory),
    "members.xlsx": (COUNTS, zip_with_a_long_directory),
    "rows.npz": (DATA, lambda: npz_of_shape(limits.ROWS + 1, 3)),
    "rows.parquet": (DATA, lambda: parquet_of_nulls(limits.ROWS + 1)),
    "file.arrow": (DATA, lambda: arrow_claiming(GIB, pa.ipc.new_file)),
    "stream.arrow": (DATA, lambda: arrow_claiming(GIB, pa.ipc.new_stream)),
    "counts.json.gz": (COUNTS, lambda: gzip_bomb(b"[", b"[],")),
    "deep.json": (COUNTS, lambda: b"[" * 300 + b"]" * 300),
    "deeper.json": (COUNTS, lambda: b"[" * 100_000),
    "lines.csv.gz": (COUNTS, lambda: gzip_bomb(b"name,count\n", b"\n")),
    "strings.xlsx": (COUNTS, lambda: zip_claiming("xl/sharedStrings.xml", b"", GIB)),
    "corner.xlsx": (COUNTS, sparse_workbook),
    "classes.json": ("", lambda: str(list(range(limits.CLASSES + 1)))),
    "weights.npz": (
        HEAD,
        lambda: zip_claiming("weight.npy", npy_header(3, 10**8), 128 + 12 * 10**8),
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_past_a_limit_is_refused_before_the_memory_is_spent(capped, name):
    path, content = BOMBS[name]
    reply = capped.api.put(f"/v1/models/m{path}", files={"file": (name, content())})
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large"), reply.text
    assert "the limit is" in reply.json()["detail"]


def test_the_zip_directory_of_a_prediction_is_bounded_too(capped):
    body, headers = zip_with_a_long_directory(), {"content-type": "application/x-npz"}
    assert capped.api.post("/v1/models/m/predict", content=body, headers=headers).status_code == 413


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("claims.npy", npy_header(10**6, 10**6)),
        ("wide.npz", npz_of_shape(1, 10**9)),
        ("hollow.npz", npz_of_shape(limits.ROWS, 3)),
        ("header.safetensors", struct.pack("<Q", 10**12) + b"{}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_is_not_taken_at_its_word(capped, name, content):
    reply = capped.api.put(f"/v1/models/m{DATA}", files={"file": (name, content)})
    assert reply.status_code == 422, reply.text


def test_twenty_thousand_classes_and_more_data_than_memory(capped):
    rows, classes = 5_000, 20_000
    assert 4 * rows * classes > HEADROOM
    capped.api.put("/v1/models/wide", json={"classes": list(range(classes))}).raise_for_status()
    block = np.linspace(-5, 5, 100 * classes, dtype=np.float32).tobytes()
    body = iter([npy_header(rows, classes), *[block] * (rows // 100)])
    headers = {"content-type": "application/x-npy"}
    assert (
        capped.api.put("/v1/models/wide/datasets/d", content=body, headers=headers).json()["rows"]
        == rows
    )
    capped.api.delete("/v1/models/wide").raise_for_status()
