"""A file to read: its name and format, and its text, JSON or zip members within limits."""

import errno
import gzip
import io
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from calibrant import limits
from calibrant.errors import CalibrantError, InputError, TooLargeError, UnsupportedFormatError

TEXT = ("csv", "tsv", "txt", "json", "jsonl")
PIECE_CHARACTERS = 2 * limits.MIB
_BUFFER_BYTES = 1 << 18
_FREELY_UNPACKED = 16 * limits.MIB
_SYNONYMS = {
    "ndjson": "jsonl",
    "tab": "tsv",
    "pq": "parquet",
    "feather": "arrow",
    "ipc": "arrow",
    "arrows": "arrow",
    "xlsm": "xlsx",
    "pth": "pt",
    "ckpt": "pt",
    "pickle": "pkl",
    "joblib": "pkl",
}
_CONVERSIONS = {
    "pt": "The `calibrant` command and the Python client read it on your machine. Or convert a "
    "dict of tensors: np.savez('out.npz', **{k: v.detach().float().numpy() for k, v in "
    "torch.load('in.pt', map_location='cpu', weights_only=True).items()})",
    "pkl": "Load it yourself, then save the arrays: np.savez('out.npz', logits=z, labels=y)",
}


@dataclass(frozen=True, slots=True)
class Source:
    """`name` is the sender's name for the file. It appears in messages and is never a path."""

    path: Path
    name: str
    suffixes: str | None = None
    """Such as ".csv.gz", for a request body, whose name has none."""
    scratch: Path | None = None
    """Where readers may put temporary files; None for the system's folder."""

    @classmethod
    def of(cls, path: "str | Path | Source") -> "Source":
        if isinstance(path, Source):
            return path
        if not Path(path).is_file():
            raise InputError("missing_file", f"There is no file at {path}.", "Check the path.")
        return cls(Path(path), Path(path).name)

    @property
    def gzipped(self) -> bool:
        return (self.suffixes or self.name).lower().endswith(".gz")

    @property
    def format(self) -> str:
        """The extension, without any ".gz"."""
        name = (self.suffixes or self.name).lower().removesuffix(".gz")
        if name.endswith(".parquet.gzip"):  # As pandas' manual names it. The gzip is inside.
            return "parquet"
        _, dot, extension = name.rpartition(".")
        return _SYNONYMS.get(extension, extension) if dot else ""

    def expect(self, *formats: str) -> str:
        """The format, which must be one of those given."""
        if self.format in formats and (self.format in TEXT or not self.gzipped):
            return self.format
        if self.format in _CONVERSIONS:
            cause = f"{self.name} is a pickle, which is never loaded because it can run code."
            raise UnsupportedFormatError("pickle", cause, _CONVERSIONS[self.format])
        raise UnsupportedFormatError(
            code="unsupported_format",
            cause=f"The extension of {self.name} does not name a format that is read here.",
            remedy=f"Use .{', .'.join(formats)}. Only the text formats may be gzipped.",
        )

    @contextmanager
    def text(self, limit: int) -> Iterator[IO[str]]:
        """The text, with its line ends as they are. Reading past `limit` bytes is refused."""
        try:
            with self.path.open("rb") as file:
                stream = io.BufferedReader(_Bounded(file, self, limit), _BUFFER_BYTES)
                yield io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), newline="")
        except UnicodeError:
            cause = f"{self.name} is not UTF-8 or UTF-16 text."
            raise InputError("bad_encoding", cause, "Save it as UTF-8.") from None
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise self._unreadable(error) from None

    def pieces(self, limit: int) -> Iterator[str]:
        """The text, in runs of whole lines."""
        with self.text(limit) as text:
            while piece := text.read(PIECE_CHARACTERS):
                rest = text.readline(limits.LINE_BYTES + 1)
                subject, remedy = f"a line of {self.name}", "Write one row a line."
                limits.within(len(rest), limits.LINE_BYTES, "characters", subject, remedy)
                yield piece + rest

    def lines(self, limit: int) -> Iterator[str]:
        return chain.from_iterable(map(lines_of, self.pieces(limit)))

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Around a library's parser, which answers damaged bytes with almost any exception."""
        try:
            yield
        except (CalibrantError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # The disk is at fault, not the file.
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> InputError:
        detail = str(error).replace(str(self.path), self.name).partition("\n")[0][:200]
        return InputError(
            code="unreadable",
            cause=f"Could not read {self.name} as {self.format} ({detail.rstrip('. ')}).",
            remedy="Check that the file is whole, and that its extension names its format.",
        )


def lines_of(text: str) -> Iterator[str]:
    """Each line with its end. `str.splitlines` would also cut at characters that names may hold."""
    return io.StringIO(text, newline="")


class _Bounded(io.RawIOBase):
    """A file's bytes, unzipped if need be, up to a limit."""

    def __init__(self, file: IO[bytes], source: Source, limit: int) -> None:
        self._file, self._name, self._limit = file, source.name, limit
        self._unpacked = gzip.GzipFile(fileobj=file) if source.gzipped else file
        self._check(source.path.stat().st_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._unpacked.read(len(buffer))
        self._check(size := self._unpacked.tell())
        if size > _FREELY_UNPACKED:
            ratio, remedy = size // self._file.tell(), "Send it without gzip."
            limits.within(ratio, limits.GZIP_RATIO, "bytes to a gzipped byte", self._name, remedy)
        buffer[: len(data)] = data
        return len(data)

    def _check(self, size: int) -> None:
        remedy = "Send less, or use a binary format such as npz."
        limits.within(size, self._limit, "bytes of text", self._name, remedy)


def open_zip(file: IO[bytes], subject: str) -> zipfile.ZipFile:
    """A zip archive whose list of members, which zipfile reads at once, is of bounded size."""
    bounded = _ShortReads(file, f"the zip directory of {subject}")
    archive = zipfile.ZipFile(cast(IO[bytes], bounded))
    bounded.subject = ""
    return archive


@dataclass(slots=True)
class _ShortReads:
    """A file that refuses a long read, for as long as it has a `subject`."""

    file: IO[bytes]
    subject: str

    def read(self, size: int = -1) -> bytes:
        if self.subject:
            remedy = "Save it with fewer arrays or sheets."
            limits.within(size, limits.ZIP_DIRECTORY_BYTES, "bytes", self.subject, remedy)
        return self.file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)


def read_json(source: Source) -> Any:
    """A document of bounded size and depth, with no repeated key. NaN and Infinity are floats."""
    source.expect("json")
    with source.text(limits.TABLE_BYTES) as text:
        return parse_json(text.read(), source.name)


def parse_json(text: str, subject: str) -> Any:
    commas, lists, objects, keys = map(text.count, ",[{:")
    limits.within(commas + lists + objects, limits.TABLE_CELLS, "values", subject, "Send fewer.")
    most = max(lists + objects, keys - 3 * objects)
    limits.within(most, limits.TABLE_CONTAINERS, "lists, objects or keys", subject, "Send a CSV.")
    try:
        # The parser lets other threads run only while it is in a function written in Python.
        hooks: Any = {"parse_int": lambda n: int(n), "parse_float": lambda n: float(n)}
        document = json.loads(text, object_pairs_hook=_without_repeats, **hooks)
        depth = _depth(document)
        if "\\ud" in text or "\\uD" in text:  # Half a surrogate pair cannot be stored or shown.
            json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise too_deep(subject) from None
    except ValueError as error:
        raise invalid_json(subject, error) from None
    if depth > limits.JSON_DEPTH:
        raise too_deep(subject)
    return document


def too_deep(subject: str) -> TooLargeError:
    cause = f"The JSON in {subject} is nested too deeply; the limit is {limits.JSON_DEPTH} levels."
    return TooLargeError("too_large", cause, "Flatten it.")


def invalid_json(subject: str, error: Exception | str) -> InputError:
    return InputError(
        code="invalid_json",
        cause=f"Could not read {subject} as JSON: {str(error).rstrip('.')}.",
        remedy="Correct the JSON, or send a file in another format as the form field `file`.",
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {key: value for key, value in pairs}  # noqa: C416  # `dict` would hold the lock.
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:80]!r} appears twice in one object")
    return found


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while level := [value for value in level if isinstance(value, list | dict)]:
        depth += 1
        level = [inner for v in level for inner in (v.values() if isinstance(v, dict) else v)]
    return depth
