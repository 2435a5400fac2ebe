"""Take a version out as a file, and bring one in."""

from dataclasses import replace
from typing import Any, Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from calibrant.core.outputs import Kind, Task
from calibrant.core.request import check_annotations
from calibrant.core.uncertainty.ood import without_rows
from calibrant.core.version import VersionMetadata
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.formats.export import parts, version_file
from calibrant.formats.resources.classes import checked_classes
from calibrant.services import models, versions
from calibrant.services.models import check_name
from calibrant.services.versions import VersionRecord
from calibrant.storage.store import Store
from calibrant.storage.tables import Model

ExportFormat: TypeAlias = Literal["safetensors", "onnx"]


def export(
    store: Store,
    name: str,
    number: int,
    format: ExportFormat,
    kind: Kind | None,
    *,
    rows: bool = False,
) -> bytes:
    """A version as a file. The feature directions that 0.1.0 kept go in only with `rows`."""
    adjuster = versions.load_adjuster(store, name, number)
    adjuster = adjuster if rows else without_rows(adjuster)
    if format == "onnx":
        from calibrant.formats.export.onnx_model import standalone

        return bytes(standalone(adjuster, kind).SerializeToString())
    record = replace(versions.get(store, name, number), includes=sorted(adjuster.extras))
    exported = TypeAdapter(VersionRecord).dump_python(record, mode="json", exclude={"live"})
    return parts.dump(adjuster, {"model": name, **exported})


def import_version(store: Store, name: str, data: bytes) -> VersionRecord:
    """Add the version in a file to a model, which is made if need be. It does not go live."""
    check_name("model", name)
    adjuster, metadata = version_file.read(data)
    record = _record(metadata)
    model = _model_for(store, name, adjuster.classes, adjuster.intake.task)
    with (
        store.blobs.adding(parts.dump(adjuster)) as blob,
        models.editing(store, model) as (db, current),
    ):
        number = versions.add_version(db, current, adjuster, blob, record)
    return versions.get(store, name, number)


def _record(metadata: dict[str, Any]) -> dict[str, Any]:
    shape = TypeAdapter(VersionMetadata)
    try:
        record = shape.validate_python({"method": "imported", **metadata})
        shape.dump_json(record)
        check_annotations(record.tags, record.description)
    except (ValidationError, ValueError) as error:
        raise InputError(
            code="damaged_file",
            cause="The file's description of its version cannot be read.",
            remedy="Export it again, and leave the file as it is.",
        ) from error
    return record.as_json()


def _model_for(store: Store, name: str, classes: tuple[str, ...], task: Task) -> Model:
    try:
        model = models.get(store, name)
    except NotFoundError:
        return models.register(store, name, checked_classes(list(classes)), task=task)
    if model.classes != list(classes):
        raise ConflictError(
            code="other_classes",
            cause=f"The model {name!r} does not have the file's classes: "
            f"{models.difference(model.classes, classes)}.",
            remedy="Import it under another name. Class order is column order, so it must agree.",
        )
    if model.task != task:
        cause = f"The model {name!r} is {model.task}, and the file's version is {task}."
        raise ConflictError("other_task", cause, "Import it under another name.")
    return model
