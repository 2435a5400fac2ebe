"""A dataset's answers as a Parquet, CSV or npz file, written a chunk of rows at a time."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.lib import format as npy_format

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector
from calibrant.core.predict import PredictionArrays
from calibrant.formats.wire.answers import as_arrays, members

if TYPE_CHECKING:
    import pyarrow as pa

Arrays: TypeAlias = Mapping[str, Vector]
ScoresFormat: TypeAlias = Literal["parquet", "csv", "npz"]

MEDIA_TYPES: dict[ScoresFormat, str] = {
    "parquet": "application/vnd.apache.parquet",
    "csv": "text/csv",
    "npz": "application/x-npz",
}

_SINGULAR = {"labels": "label", "indices": "index", "confidences": "confidence"}
_PREFIXES = {"probabilities": "prob_", "logits": "logit_"}
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@＝＋－＠]|[\t\r\n])")


def write_scores(
    chunks: Iterable[PredictionArrays], adjuster: Adjuster, path: Path, format: ScoresFormat
) -> None:
    if format == "npz":
        _write_npz(map(as_arrays, chunks), adjuster, path)
    else:
        write_columns(map(as_arrays, chunks), adjuster.classes, path, format)


def write_columns(
    chunks: Iterable[Arrays], classes: Sequence[str], path: Path, format: Literal["csv", "parquet"]
) -> None:
    """Write a table from arrays that are named as in an npz reply."""
    from pyarrow import csv, parquet

    tables = _tables(chunks, classes, _csv_columns if format == "csv" else _parquet_columns)
    first = next(tables)
    if format == "csv":
        writer = csv.CSVWriter(str(path), first.schema)
    else:  # Neither a dictionary nor compression finds much to save in probabilities.
        plain = [name for name in first.column_names if name not in _PREFIXES]
        writer = parquet.ParquetWriter(path, first.schema, use_dictionary=plain, compression="none")
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)


def as_text(cell: str) -> str:
    """`cell` with an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _tables(
    chunks: Iterable[Arrays], classes: Sequence[str], columns: Callable[..., dict[str, Any]]
) -> Iterator["pa.Table"]:
    import pyarrow as pa

    start = 0
    for arrays in chunks:
        table = {"row": np.arange(start, start := start + len(arrays["labels"]))}
        for name, array in arrays.items():
            table |= columns(_SINGULAR.get(name, name) if array.ndim == 1 else name, array, classes)
        yield pa.table(table)


def _parquet_columns(name: str, array: Vector, classes: Sequence[str]) -> dict[str, Any]:
    import pyarrow as pa

    if array.ndim == 2 and array.dtype == bool:
        names = pa.array(classes, pa.string()).take(np.flatnonzero(array) % array.shape[1])
        return {name: pa.ListArray.from_arrays(np.append(0, array.sum(axis=1).cumsum()), names)}
    if array.ndim == 1:
        return {name: array}
    return {name: pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])}


def _csv_columns(name: str, array: Vector, classes: Sequence[str]) -> dict[str, Any]:
    import pyarrow as pa

    if array.ndim == 2 and array.dtype == bool:
        sets = members(classes, array)
        return {name: [json.dumps(names, ensure_ascii=False) for names in sets]}
    if array.dtype.kind in "OU":
        cells = {cell: as_text(cell) for cell in set(array.flat)}
        array = np.frompyfunc(cells.get, 1, 1)(array)
    if array.ndim == 1:
        return {name: array}
    if name in _PREFIXES:  # A masked logit is left empty: a spreadsheet would try to run "-inf".
        columns = zip(classes, np.ascontiguousarray(array.T), strict=True)
        return {_PREFIXES[name] + each: pa.array(c, mask=np.isinf(c)) for each, c in columns}
    singular = _SINGULAR[name.removeprefix("top_k_")]
    return {f"top_{rank}_{singular}": column for rank, column in enumerate(array.T, 1)}


def _write_npz(chunks: Iterable[Arrays], adjuster: Adjuster, path: Path) -> None:
    """A zip file takes one member at a time, so each array is spooled first."""
    spools: dict[str, tuple[IO[bytes], np.dtype[Any], tuple[int, ...]]] = {}
    with ExitStack() as files:
        rows = 0
        for arrays in chunks:
            rows += len(arrays["labels"])
            for name, array in arrays.items():
                if name not in spools:
                    spool = files.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    spools[name] = spool, _npy_type(name, array, adjuster), array.shape[1:]
                file, dtype, _ = spools[name]
                file.write(np.ascontiguousarray(array, dtype).data.cast("B"))
        archive = files.enter_context(zipfile.ZipFile(path, "w"))
        for name, (file, dtype, columns) in spools.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": (rows, *columns)}
                npy_format.write_array_header_1_0(member, header)
                file.seek(0)
                shutil.copyfileobj(file, member, 1 << 20)
        with archive.open("classes.npy", "w") as member:
            np.save(member, adjuster.classes)


def _npy_type(name: str, array: Vector, adjuster: Adjuster) -> np.dtype[Any]:
    """Text is as wide as the longest name that it could hold."""
    if array.dtype != object:
        return array.dtype
    return np.array(getattr(adjuster.extras.get(name), "names", adjuster.decisions)).dtype
