"""The pages about data without labels: one dataset, live traffic, and lines across models."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import cells, drop, figure, fit, outputs, press, summary, tile, upload

PETS = [900, 90, 10]
NAMES = ["cat", "dog", "bird"]
ZOO = """\ufeffname,id_accuracy,id_lca,ood_accuracy
small,0.70,6.9,0.21
medium,0.76,6.5,0.28
wide,0.80,6.6,0.27
large,0.78,6.0,0.41
"<i>new, unmeasured</i>",0.77,6.2,
"""


def percent(share):
    """As a pattern, because Python and JavaScript round a half in different ways."""
    return re.compile("|".join(f"{share + nudge:.1%}" for nudge in (-1e-9, 1e-9)))


def with_more_birds(rows, seed):
    new = outputs(PETS, rows, seed)
    kept = (new["labels"] == 2) | (np.arange(rows) % 6 == 0)
    return new["logits"][kept], new["labels"][kept]


def test_a_new_class_prior_is_seen_measured_and_adapted_to(visit, server, api, pets):
    logits, labels = with_more_birds(2400, seed=1)
    upload(api, pets, "val", outputs(PETS, 900, seed=0))
    upload(api, pets, "new", {"logits": logits})
    upload(api, pets, "stuck", {"logits": np.tile(logits[0], (500, 1))})
    fit(server, pets, method="vector", promote=True)
    url = f"/v1/models/{pets}"

    page = visit(f"{server.url}/#/models/{pets}/shift?dataset=stuck")
    withheld = api.get(f"{url}/datasets/stuck/ood-estimate").json()["withheld"]
    expect(summary(page)).to_contain_text(withheld.split("`")[0])
    expect(tile(page, "Estimated accuracy")).to_have_count(0)

    page.get_by_label("On the dataset").select_option("new")
    found = api.get(f"{url}/datasets/new/ood-estimate").json()
    expect(page.get_by_text("The class prior has changed")).to_be_visible()
    estimate = percent(found["accuracy"]["estimate"])
    expect(tile(page, "Estimated accuracy").first).to_have_text(estimate)
    expect(cells(page, "Classes that moved").first).to_have_text("bird")
    expect(cells(page, "The class prior").last).to_contain_text(
        percent(found["class_prior_low"][2])
    )

    page.get_by_label("Rows to label").fill("60")
    press(page, "Pick rows to label")
    expect(cells(page, "Rows to label")).to_have_count(120)
    rows = list(map(int, cells(page, "Rows to label").all_inner_texts()[1::2]))
    page.get_by_label("Their labels").fill("\n".join(np.array(NAMES)[labels[rows]]))
    press(page, "Send the labels")
    expect(page.get_by_text("From 60 labels")).to_be_visible()
    request = api.get(f"{url}/label-requests/{page.url.rpartition('=')[2]}").json()
    measured = request["metrics"]["accuracy"]["estimate"]
    assert measured > 0.85
    expect(tile(page, "Measured accuracy").first).to_have_text(percent(measured))

    upload(api, pets, "test", outputs(PETS, 900, seed=3))
    press(page, "Adapt a version to this prior")
    expect(summary(page)).to_contain_text("Rows are weighted to the class prior of its fit")
    expect(summary(page)).not_to_contain_text("Clearly worse")
    assert api.get(f"{url}/versions/2").json()["prior_shares"][2] > 0.6


def test_traffic_shows_the_alerts_states_and_needs_enough_labels(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 900, seed=0))
    for method in ("vector", "temperature"):
        fit(server, pets, method=method)
    url, (logits, labels) = f"/v1/models/{pets}", with_more_birds(1400, seed=1)
    ids = [2**60 + row for row in range(len(labels))]

    def label(rows, given):
        body = {"ids": ids[:rows], "labels": given[:rows].tolist()}
        api.post(f"{url}/traffic/labels", json=body).raise_for_status()
        press(page, "Refresh")

    page = visit(f"{server.url}/#/models/{pets}/traffic?version=1")
    expect(page.get_by_text("No recent predictions by version 1")).to_be_visible()
    served = {"logits": logits.tolist(), "ids": ids}
    decided = api.post(f"{url}/predict?version=1", json=served).json()["indices"]
    label(1, (np.array(decided) + 1) % 3)
    late = page.get_by_role("region", name="Late labels")
    expect(late).to_contain_text("1 late label. The labels are too few")
    expect(late).not_to_contain_text("%")
    expect(summary(page).locator(".badge")).to_have_text(["The class prior has changed"])
    expect(cells(page, "Classes that moved").first).to_have_text("bird")

    label(len(ids), labels)
    expect(tile(page, "Realised accuracy")).to_have_text(
        [percent(np.mean(decided == labels)), re.compile("% to .*%")]
    )
    press(page, "Pick rows to label")
    expect(cells(page, "Rows to label")).to_have_count(200)
    assert set(map(int, cells(page, "Rows to label").all_inner_texts()[1::2])) <= set(ids)

    api.post(f"{url}/predict?version=2", json={"logits": [logits[0].tolist()] * 500})
    page.get_by_label("Version", exact=True).select_option("2")
    expect(summary(page).locator(".badge").first).to_have_text("No estimate")
    expect(tile(page, "Estimated accuracy")).to_have_count(0)


def test_lines_through_stored_models_and_through_a_table(visit, server, api, model_name):
    counts = list(range(100, 30, -10))
    for rank in range(6):
        # The last model has as many classes as the others, but different ones.
        classes = [f"{model_name}-{rank // 5}-{index}" for index in range(len(counts))]
        model = f"{model_name}-{rank}"
        api.put(f"/v1/models/{model}", json={"classes": classes}).raise_for_status()
        upload(api, model, "before", outputs(counts, 300, seed=0, skill=2 + rank / 3))
        shifted = outputs(counts, 300, seed=1, skill=1 + rank / 3)
        upload(api, model, "after", shifted if rank != 2 else {"logits": shifted["logits"]})

    page = visit(f"{server.url}/#/line?like={model_name}-0&clean=before&shifted=after", [422, 422])
    expect(figure(page, "Accuracy-on-the-line").locator("circle")).to_have_count(5)
    ranking = page.get_by_role("region", name="Models").locator("bdi")
    expect(ranking).to_have_text([f"{model_name}-{rank}" for rank in (4, 3, 2, 1, 0)])
    page.get_by_role("checkbox", name=f"{model_name}-4").uncheck()
    expect(ranking).to_have_text([f"{model_name}-{rank}" for rank in (3, 2, 1, 0)])

    for fault, words in (
        (("id_accuracy", "id_acc"), "Row 1 .* unknown column id_acc"),
        (("0.76", "76"), "Row 2 .*medium.* not a percentage"),
    ):
        drop(page, {"zoo.csv": ZOO.replace(*fault)}, "Drop in a table")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(words))
    drop(page, {"zoo.csv": ZOO}, "Drop in a table")
    expect(figure(page, "LCA-on-the-line").locator("circle")).to_have_count(5)
    expect(ranking).to_have_text(["large", "<i>new, unmeasured</i>", "medium", "wide", "small"])
