"""Zip files, which is what npz and xlsx are."""

import zipfile
from typing import IO

from calibrant import limits


def open_zip(file: IO[bytes], subject: str) -> zipfile.ZipFile:
    """zipfile unpacks the whole list of members at once, and has no public way to ask its size."""
    if end := zipfile._EndRecData(file):  # type: ignore[attr-defined]
        size = end[zipfile._ECD_SIZE]  # type: ignore[attr-defined]
        place, remedy = f"the zip directory of {subject}", "Save it with fewer arrays or sheets."
        limits.within(size, limits.ZIP_DIRECTORY_BYTES, "bytes", place, remedy)
    return zipfile.ZipFile(file)
