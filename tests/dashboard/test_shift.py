"""The pages about data without labels: one dataset, live traffic, and lines across models."""

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import fit, outputs, picture, press, tab, tile, upload, verdict

PETS = [900, 90, 10]
ZOO = """\ufeffname,id_accuracy,id_lca,ood_accuracy
small,0.70,6.9,0.21
medium,0.76,6.5,0.28
wide,0.80,6.6,0.27
large,0.78,6.0,0.41
"<i>new, unmeasured</i>",0.77,6.2,
"""


def test_a_new_class_mix_is_seen_and_adapted_to(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 900, seed=0))
    new = outputs(PETS, 2400, seed=1)
    kept = (new["labels"] == 2) | (np.arange(2400) % 6 == 0)
    upload(api, pets, "new", {"logits": new["logits"][kept]})
    fit(server, pets, method="vector", promote=True)
    url = f"/v1/models/{pets}"

    page = visit(f"{server.url}/#/models/{pets}/traffic")
    expect(page.get_by_text("No recent predictions by version 1")).to_be_visible()
    ids = list(range(400))
    rows = {"logits": new["logits"][:400].tolist(), "ids": ids}
    decided = api.post(f"{url}/predict", json=rows).json()["indices"]
    api.post(f"{url}/traffic/labels", json={"ids": ids, "labels": new["labels"][:400].tolist()})
    press(page, "Refresh")
    right = np.mean(decided == new["labels"][:400])
    measured = tile(page, "Last measured").first.inner_text()
    assert abs(float(measured.rstrip("%")) - 100 * right) < 0.051
    expect(picture(page, "Accuracy over time").locator("circle")).to_have_count(2)
    expect(picture(page, "Rows and drift")).to_contain_text("No drift")

    tab(page, "Shift")
    estimate = api.get(f"{url}/datasets/new/ood-estimate").json()["accuracy"]["estimate"]
    expect(page.get_by_text("The class mix has changed")).to_be_visible()
    expect(tile(page, "Estimated accuracy").first).to_have_text(f"{estimate:.1%}")
    expect(picture(page, "The class mix").locator("tbody tr").first).to_contain_text("bird")
    press(page, "Adapt a version to this mix")
    expect(verdict(page)).to_contain_text("Version 2")
    assert api.get(f"{url}/versions/2").json()["prior_shares"][2] > 0.6


def test_lines_through_stored_models_and_through_a_table(visit, server, api, model_name):
    counts = list(range(100, 30, -10))
    classes = [f"class-{index}" for index in range(len(counts))]
    for rank in range(5):
        model = f"{model_name}-{rank}"
        api.put(f"/v1/models/{model}", json={"classes": classes}).raise_for_status()
        upload(api, model, "before", outputs(counts, 300, seed=0, skill=2 + rank / 3))
        shifted = outputs(counts, 300, seed=1, skill=1 + rank / 3)
        upload(api, model, "after", shifted if rank != 2 else {"logits": shifted["logits"]})

    page = visit(f"{server.url}/#/line?classes=7&clean=before&shifted=after")
    expect(picture(page, "Accuracy-on-the-line").locator("circle")).to_have_count(5)
    ranking = page.get_by_role("region", name="Models").locator("bdi")
    expect(ranking).to_have_text([f"{model_name}-{rank}" for rank in (4, 3, 2, 1, 0)])

    table = {"name": "zoo.csv", "mimeType": "text/csv", "buffer": ZOO.encode()}
    page.get_by_label("Drop in a table").set_input_files(table)
    expect(picture(page, "LCA-on-the-line").locator("circle")).to_have_count(5)
    expect(ranking).to_have_text(["large", "<i>new, unmeasured</i>", "medium", "wide", "small"])
