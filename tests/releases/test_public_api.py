"""Every route, parameter, field and import that a release documented is still there."""

import json
import lzma
from importlib import import_module
from pathlib import Path

import pytest

DOCUMENTED_IMPORTS = {
    "calibrant": "Client load",
    "calibrant.client": "JobError",
    "calibrant.errors": "CalibrantError InputError UnsupportedFormatError TooLargeError "
    "NotFoundError ConflictError AuthenticationError ForbiddenError OverloadedError "
    "UnavailableError DamagedError",
    "calibrant.training": "CsadaLoss LcaSoftLabelLoss interpolate targeted_adversaries",
}


def fields(schema, document, path, inside=()):
    """The path of every field and enumerated value under a schema, whatever its types' names."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in inside:
        yield from fields(document["components"]["schemas"][name], document, path, (*inside, name))
    for key, member in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from fields(member, document, f"{path}.{key}", inside)
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    nested = [schema.get("items"), schema.get("additionalProperties")]
    for member in (*nested, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(member, dict):
            yield from fields(member, document, path, inside)


def surface(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route
            for parameter in operation.get("parameters", ()):
                yield (named := f"{route} {parameter['in']} {parameter['name']}")
                yield from fields(parameter["schema"], document, named)
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for role, body in bodies.items():
                for media, content in body.get("content", {}).items():
                    yield (named := f"{route} {role} {media}")
                    yield from fields(content.get("schema", {}), document, named)


@pytest.mark.parametrize(
    "pinned", sorted(Path(__file__).parent.glob("*.openapi.xz")), ids=lambda path: path.name
)
def test_the_openapi_document_has_only_grown(api, pinned):
    released = json.loads(lzma.decompress(pinned.read_bytes()))
    assert sorted(set(surface(released)) - set(surface(api.get("/openapi.json").json()))) == []


@pytest.mark.parametrize(("module", "names"), DOCUMENTED_IMPORTS.items())
def test_documented_imports_work(module, names):
    assert [name for name in names.split() if not hasattr(import_module(module), name)] == []
