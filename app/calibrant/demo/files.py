"""The demo's data, which data/README.md describes."""

from pathlib import Path

from calibrant.errors import ConflictError, InputError

DATA = Path(__file__).with_name("data")
FILES = (
    *("classes.csv", "hierarchy.csv", "costs.csv", "head.npz"),
    *("val.npz", "test.npz", "shifted.npz", "fraud-val.npz", "fraud-test.npz", "messages.csv"),
)


def write_files(folder: Path) -> tuple[str, ...]:
    """Copy the files, unless that would replace any of the user's own."""
    contents = {folder / name: (DATA / name).read_bytes() for name in FILES}
    try:
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                cause = f"{path} exists and is not the demo's file."
                raise ConflictError("file_exists", cause, "Name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        cause = f"Cannot write {error.filename}: {error.strerror}."
        raise InputError("bad_path", cause, "Name another folder.") from None
    return FILES
