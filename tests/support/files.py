"""Writing outputs as people's tools do, and checking the refusals that some of them earn."""

import gzip
import io
import json
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy

from calibrant.core.data.spec import ModelSpec
from calibrant.errors import InputError
from calibrant.formats.datasets.dataset import read_dataset
from calibrant.formats.datasets.layout import ReadOptions
from calibrant.formats.source import Source

PETS = ("cat", "dog", "bird")


@contextmanager
def refused(code, *words):
    """Expect an input error with this code, a remedy, and these words in its message."""
    with pytest.raises(InputError) as caught:
        yield
    assert caught.value.code == code, str(caught.value)
    assert caught.value.remedy
    for word in words:
        assert word in str(caught.value)


def saved(folder, name, content):
    """A file of bytes, of text, or of anything else as JSON."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    (folder / name).write_bytes(content)
    return Source.of(folder / name)


def written(write, *arguments, **options):
    """The bytes that `write` puts in the file that is its first argument."""
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def dataset(folder, classes=PETS, labels_are=None, **arrays):
    """These arrays, after the journey through an npz."""
    source = saved(folder, "val.npz", written(np.savez, **arrays))
    return read_dataset(source, ModelSpec(tuple(classes)), ReadOptions(labels_are=labels_are))


def wide(logits, labels, classes):
    """A column a class, and labels by name."""
    return pd.DataFrame(logits, columns=list(classes)).assign(label=[classes[y] for y in labels])


def listed(logits, labels, classes):
    """One list column, and labels by name."""
    return pd.DataFrame({"logits": list(logits), "label": [classes[y] for y in labels]})


def arrow_stream(frame, **options):
    table, file = pa.Table.from_pandas(frame), io.BytesIO()
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return file.getvalue()


def _csv(z, y, classes, **options):
    return wide(z, y, classes).to_csv(**options).encode()


def _arrays(z, y, classes):
    return json.dumps({"logits": z.tolist(), "labels": [classes[k] for k in y]}).encode()


def _records(z, y, classes):
    return [{"logits": row.tolist(), "label": classes[k]} for row, k in zip(z, y, strict=True)]


def _lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


WRITERS = {
    "plain.npz": lambda z, y, _: written(np.savez, logits=z, labels=y),
    "compressed.npz": lambda z, y, _: written(np.savez_compressed, logits=z, labels=y),
    "fortran.npz": lambda z, y, _: written(np.savez, logits=np.asfortranarray(z), labels=y),
    "big-endian.npz": lambda z, y, _: written(
        np.savez, logits=z.astype(">f8"), labels=y.astype(">i4")
    ),
    "plain.safetensors": lambda z, y, _: safetensors.numpy.save({"logits": z, "labels": y}),
    "wide.parquet": lambda *data: wide(*data).to_parquet(),
    "listed.parquet": lambda *data: listed(*data).to_parquet(index=True),
    "wide.feather": lambda *data: written(wide(*data).to_feather),
    "listed.arrow": lambda *data: written(listed(*data).to_feather, compression="uncompressed"),
    "stream.arrows": lambda *data: arrow_stream(listed(*data), compression="zstd"),
    "plain.csv": lambda *data: _csv(*data, index=False),
    "indexed.CSV": _csv,
    "plain.csv.gz": lambda *data: gzip.compress(_csv(*data)),
    "plain.tsv": lambda *data: _csv(*data, sep="\t"),
    "european.csv": lambda *data: _csv(*data, sep=";", decimal=",", lineterminator="\r\n"),
    "bom.csv": lambda *data: _csv(*data, index=False).decode().encode("utf-8-sig"),
    "excel.txt": lambda *data: _csv(*data, sep="\t", index=False).decode().encode("utf-16"),
    "arrays.json": _arrays,
    "arrays.json.gz": lambda *data: gzip.compress(_arrays(*data)),
    "records.json": lambda *data: json.dumps(_records(*data)).encode(),
    "listed.jsonl": lambda *data: _lines(_records(*data)),
    "wide.ndjson.gz": lambda *data: gzip.compress(_lines(wide(*data).to_dict("records"))),
}
"""By file name, a function from logits, labels and classes to the file's bytes."""
