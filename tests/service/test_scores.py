import csv
import io
import json

import numpy as np
import pyarrow.parquet
import pytest

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.predict import Predictor
from calibrant.formats.export import parts
from calibrant.formats.wire.answers import as_arrays
from calibrant.formats.wire.native import to_json
from calibrant.formats.wire.scores import as_text, write_scores
from tests.support.adjusters import (
    ADJUSTERS,
    CLASSES,
    TAGGER,
    WITH_COLUMNS,
    column_arrays,
    install,
    rows_for,
)

EVERYTHING = ADJUSTERS["everything"]
OUTPUTS = rows_for(EVERYTHING, 300)
ASKED = {"top_k": 2, "include": ["probabilities", "logits", "sets", "ancestors"]}
PREDICTOR = Predictor.asking(EVERYTHING, **ASKED)
EXPECTED = json.loads(to_json(1, PREDICTOR(OUTPUTS), None))


def check_npz(content):
    found = np.load(io.BytesIO(content))
    for name, array in as_arrays(PREDICTOR(OUTPUTS), text=str).items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, atol=1e-6)
        else:
            np.testing.assert_array_equal(found[name], array)


def check_parquet(content):
    table = pyarrow.parquet.read_table(io.BytesIO(content)).to_pydict()
    assert table["row"] == list(range(len(OUTPUTS)))
    assert (table["label"], table["sets"]) == (EXPECTED["labels"], EXPECTED["sets"])
    assert table["top_k_labels"] == EXPECTED["top_k"]["labels"]
    np.testing.assert_allclose(table["logits"], PREDICTOR(OUTPUTS).arrays["logits"], atol=1e-6)


def check_csv(content):
    rows = list(csv.DictReader(io.StringIO(content.decode())))
    assert [row["label"] for row in rows] == [as_text(label) for label in EXPECTED["labels"]]
    assert [json.loads(row["sets"]) for row in rows] == EXPECTED["sets"]
    assert [int(row["top_2_index"]) for row in rows] == [i for _, i in EXPECTED["top_k"]["indices"]]
    probabilities = [[float(row[f"prob_{name}"]) for name in CLASSES] for row in rows]
    np.testing.assert_allclose(probabilities, EXPECTED["probabilities"], atol=1e-6)
    cells = {cell for row in rows for cell in (*row, *row.values())}
    assert "'=1+1" in cells
    assert not {"=1+1", "-inf"} & cells


CHECKS = {"npz": check_npz, "parquet": check_parquet, "csv": check_csv}


@pytest.fixture(scope="module")
def url(api):
    install(api, "scored", EVERYTHING)
    np.save(file := io.BytesIO(), OUTPUTS.logits)
    files = {"logits": ("z.npy", file.getvalue())}
    api.put("/v1/models/scored/datasets/new", files=files).raise_for_status()
    return "/v1/models/scored/datasets/new/scores"


@pytest.mark.parametrize("format", CHECKS)
def test_a_file_is_written_from_many_chunks(tmp_path, format):
    chunks = (PREDICTOR(OUTPUTS[start : start + 7]) for start in range(0, len(OUTPUTS), 7))
    write_scores(chunks, EVERYTHING, tmp_path / "scores", format)
    CHECKS[format]((tmp_path / "scores").read_bytes())


@pytest.mark.parametrize("format", CHECKS)
def test_a_job_leaves_a_file_until_it_is_deleted(server, api, url, format):
    job = server.wait(api.post(url, json={"format": format, **ASKED}))
    assert (job["result"]["rows"], job["result"]["version"]) == (len(OUTPUTS), 1)
    reply = api.get(job["result"]["download"])
    assert f"scored-new-v1.{format}" in reply.headers["content-disposition"]
    CHECKS[format](reply.content)
    api.delete(f"/v1/jobs/{job['id']}")
    assert api.get(job["result"]["download"]).status_code == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [({"version": 7}, 404), ({"version": 0, "include": ["sets"]}, 422), ({"format": "xls"}, 422)],
)
def test_a_job_that_would_fail_is_not_queued(api, url, body, status):
    assert api.post(url, json=body).status_code == status


@pytest.mark.parametrize("name", ["amounts", "segments"])
def test_a_job_reads_the_row_columns_that_its_version_needs(server, api, model_name, name):
    adjuster, base = WITH_COLUMNS[name], f"/v1/models/{model_name}/datasets"
    install(api, model_name, adjuster)
    outputs = rows_for(adjuster, 50)
    for dataset, columns in {"bare": {}, "whole": column_arrays(adjuster, 50)}.items():
        np.savez(file := io.BytesIO(), logits=outputs.logits, **columns)
        api.put(f"{base}/{dataset}", files={"file": ("d.npz", file.getvalue())}).raise_for_status()
    assert api.post(f"{base}/bare/scores").json()["code"] == f"missing_{name}"
    job = server.wait(api.post(f"{base}/whole/scores", json={"format": "npz"}))
    found = np.load(io.BytesIO(api.get(job["result"]["download"]).content))
    np.testing.assert_allclose(found["confidences"], adjuster.score(outputs).confidence, atol=1e-6)


def test_the_scores_of_a_multilabel_version(tmp_path):
    answers = Predictor.asking(TAGGER)(OUTPUTS)
    tags = [np.array(CLASSES)[flags].tolist() for flags in answers.arrays["indices"]]
    for format in CHECKS:
        write_scores([answers], TAGGER, tmp_path / format, format)
    assert pyarrow.parquet.read_table(tmp_path / "parquet")["labels"].to_pylist() == tags
    rows = list(csv.DictReader(io.StringIO((tmp_path / "csv").read_text())))
    assert [json.loads(row["labels"]) for row in rows] == tags and "prob_cat" in rows[0]
    np.testing.assert_array_equal(np.load(tmp_path / "npz")["labels"], answers.arrays["indices"])


@pytest.mark.parametrize("name", ["=A1", "+cmd", "-2+3", "@SUM(1)", "\t=1", " =1", "-1\n=2"])
def test_a_formula_becomes_text(name):
    assert as_text(name) == f"'{name}"


@pytest.mark.parametrize("name", ["cat", "-1", "+0.5", "t-shirt", "a=b"])
def test_other_names_stay_as_they_are(name):
    assert as_text(name) == name


def test_a_retry_finds_its_job_though_another_version_is_live_by_then(api, pets):
    model, headers = f"/v1/models/{pets}", {"Idempotency-Key": "once"}
    api.put(f"{model}/datasets/new", json={"logits": [[2, 0, -1]]}).raise_for_status()
    first = api.post(f"{model}/datasets/new/scores", json={}, headers=headers)
    exported = parts.dump(Adjuster(("cat", "dog", "bird")))
    api.post(f"{model}/versions/import", files={"file": ("v.safetensors", exported)})
    api.put(f"{model}/live", json={"version": 1}).raise_for_status()
    again = api.post(f"{model}/datasets/new/scores", json={}, headers=headers)
    assert again.json()["id"] == first.json()["id"]
