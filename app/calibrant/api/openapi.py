"""Add to the OpenAPI document what holds for every route: its key and its errors."""

from typing import Any

from calibrant.api.auth import default_scope
from calibrant.api.errors import PROBLEM_JSON, InferenceProblem, Problem, is_inference_protocol

ERRORS = {
    "4XX": "The request was refused, and changed nothing. `detail` gives the cause and the remedy.",
    "5XX": "The database or the blob store is away or full (503), or stored bytes are damaged.",
}


def complete(document: dict[str, Any]) -> dict[str, Any]:
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schemas = components.setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    for shape in (Problem, InferenceProblem):
        schemas[shape.__name__] = shape.model_json_schema(mode="serialization")

    for path, operations in document["paths"].items():
        media, shape = (
            ("application/json", InferenceProblem)
            if is_inference_protocol(path)
            else (PROBLEM_JSON, Problem)
        )
        content = {media: {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}
        for method, operation in operations.items():
            if operation.setdefault("x-scope", default_scope(method)) != "open":
                operation["security"] = [{"key": []}]
            operation["responses"].pop("422", None)
            for status, description in ERRORS.items():
                operation["responses"][status] = {"description": description, "content": content}
    return document
