"""Typed results: true to the API, and safe to display."""

import types
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibrant.client import Job
from calibrant.errors import ConflictError
from calibrant.results import records

DATASET = "/v1/models/{model}/datasets/{dataset}"
REPLIES = {
    records.ModelInfo: ("get", "/v1/models/{model}"),
    records.Counts: ("get", "/v1/models/{model}/counts"),
    records.Hierarchy: ("get", "/v1/models/{model}/hierarchy"),
    records.Costs: ("get", "/v1/models/{model}/costs"),
    records.Head: ("get", "/v1/models/{model}/head"),
    records.AuditEntry: ("get", "/v1/audit"),
    records.Dataset: ("get", DATASET),
    records.Version: ("get", "/v1/models/{model}/versions/{version}"),
    records.Live: ("get", "/v1/models/{model}/live"),
    records.Method: ("get", "/v1/methods"),
    records.Report: ("get", f"{DATASET}/report"),
    records.Comparison: ("get", f"{DATASET}/compare"),
    records.Angles: ("get", "/v1/models/{model}/boundary-angles"),
    records.Estimate: ("get", f"{DATASET}/ood-estimate"),
    records.Line: ("post", "/v1/ood-estimates/line"),
    records.LabelRequest: ("get", "/v1/models/{model}/label-requests/{request_id}"),
    records.Timeline: ("get", "/v1/models/{model}/traffic"),
    Job: ("get", "/v1/jobs/{job}"),
}
JSON_TYPES = {
    int: "integer",
    float: "number",
    bool: "boolean",
    str: "string",
    types.NoneType: "null",
}


def json_type(hint):
    if typing.get_origin(hint) is typing.Literal:
        return "string"
    kind = typing.get_origin(hint) or hint
    return JSON_TYPES.get(kind) or ("array" if issubclass(kind, list) else "object")


@pytest.fixture(scope="module")
def openapi(api):
    return api.get("/openapi.json").json()


@pytest.mark.parametrize("kind", REPLIES, ids=lambda kind: kind.__name__)
def test_declared_fields_are_the_apis(openapi, kind):
    def options(schema):
        for each in schema.get("anyOf", [schema]):
            name = each.get("$ref", "").rpartition("/")[2]
            yield openapi["components"]["schemas"].get(name, each)

    def check(kind, schema):
        schema = next(options(schema))
        schema = schema.get("properties", {}).get("items", schema)  # A page.
        fields = next(options(schema.get("items", schema)))["properties"]
        for name, hint in typing.get_type_hints(kind).items():
            if name == "_listed":
                continue
            is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
            declared = {json_type(each) for each in (typing.get_args(hint) if is_union else [hint])}
            assert declared == {each.get("type") for each in options(fields[name])}, (kind, name)

    method, path = REPLIES[kind]
    check(
        kind,
        openapi["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"],
    )


def test_the_client_names_every_route(openapi):
    """A new route must be given a method, or be added to those for other kinds of caller."""
    source = "".join(
        path.read_text() for path in (Path(records.__file__).parents[1] / "client").glob("*.py")
    )
    routes = [path for path in openapi["paths"] if path.startswith("/v1/")]
    steps = {step for path in routes for step in path.split("/") if step and "{" not in step}
    assert {step for step in steps if f"/{step}" not in source} == {"caller"}


def test_records_are_objects_mappings_and_frames(fashion):
    report = fashion.report("val")
    change = fashion.version().metrics.change
    assert change.brier.low == change["brier"].low == change["brier"]["low"] < 0
    assert report.groups.tail.accuracy == report["groups"]["tail"]["accuracy"]
    assert pd.DataFrame(report.per_class)["recall"].mean() == pytest.approx(
        report.balanced_accuracy
    )
    with pytest.raises(AttributeError, match="no field 'acuracy'"):
        _ = report.acuracy


def test_a_comparison_says_what_is_surely_better(fashion):
    comparison = fashion.compare("val")
    lines = str(comparison).splitlines()
    [accuracy] = [line for line in lines if line.startswith("accuracy")]
    assert f"{comparison.after.accuracy:.1%}" in accuracy and accuracy.endswith("better")
    assert "worse" in str(fashion.compare("val", 0, baseline=1))
    assert "better" not in str(fashion.compare("val", 1, baseline=1))
    assert "flatter" in str(comparison)


def test_class_names_stay_text(client, model_name):
    classes = ["<img src=x onerror=alert(1)>", "[bold]x[/oops]", "\x9b2J"]
    model = client.create_model(model_name, classes)
    model.upload("d", logits=3 * np.eye(3), labels=[1, 2, 0])
    for result in (model.info(), model.report("d"), model.predict(3 * np.eye(3))):
        assert "&lt;img" in result._repr_html_() and "<img" not in result._repr_html_()
        assert "[bold]x[/oops]" in str(result) and "\x9b" not in str(result)


def test_promotion_and_rollback(model, caplog):
    with pytest.raises(ConflictError, match="no earlier live version"):
        model.rollback()
    labels = np.arange(90) % 3
    model.upload("d", logits=np.eye(3)[labels] * 2 - 0.5, labels=labels)
    harmful = model.fit("d", "ala", params={"gamma": 3}, promote=True)
    assert not (harmful.promoted or harmful.live) and harmful.reason in caplog.text
    assert model.promote(harmful.version).previous == 0
    assert model.rollback().version == model.version().version == 0
