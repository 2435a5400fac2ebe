"""The overview claims no more than its rows support, and speaks only of the rows shown."""

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import agree, figure, fit, outputs, press, summary, tab, tile, upload

PETS = [900, 90, 10]


def test_each_kind_of_comparison_gets_its_own_words(visit, server, api, pets):
    for seed, (name, rows) in enumerate({"val": 600, "other": 600, "tiny": 40}.items()):
        upload(api, pets, name, outputs(PETS, rows, seed))
    fit(server, pets, method="ala")
    fit(server, pets, method="ala", params={"gamma": -1})
    fit(server, pets, method="temperature", dataset="other")
    home = f"{server.url}/#/models/{pets}"
    page = visit(f"{home}?version=1")

    def says(query, *words):
        page.goto(f"{home}?{query}")
        for each in words:
            expect(summary(page)).to_contain_text(each)

    says("version=1", "Clearly better", "each scored by a fit that had not seen it")
    metrics = api.get(f"/v1/models/{pets}/versions/1").json()["metrics"]
    expect(tile(page, "Log loss").first).to_have_text(f"{metrics['log_loss']:.3f}")
    expect(page.get_by_text("The charts below are in-sample")).to_be_visible()

    says("version=2&dataset=other", "Clearly worse", "lowers balanced accuracy")
    expect(page.get_by_text("in-sample")).to_have_count(0)
    says("version=1&dataset=tiny", "Too few rows to be sure")
    expect(summary(page).locator(".good, .bad")).to_have_count(0)
    says("version=1&baseline=2", "Could be chance", "with no interval")
    expect(tile(page, "Log loss").first).to_have_text(f"{metrics['log_loss']:.3f}")
    says("version=3&baseline=1&dataset=val", "In-sample: not a fair test")
    expect(summary(page)).not_to_contain_text("±")

    grown = [outputs(PETS, 600, seed) for seed in (0, 5)]
    upload(api, pets, "grown", {k: np.concatenate([each[k] for each in grown]) for k in grown[0]})
    says("version=1&dataset=grown", "Clearly better", "On 600 rows of “grown”")
    expect(page.get_by_text("a version was fitted on them: 600 rows")).to_be_visible()
    expect(page.get_by_text("in-sample")).to_have_count(0)

    page.goto(f"{home}?dataset=gone")
    expect(page.get_by_text("no dataset “gone”")).to_be_visible()
    expect(summary(page)).to_have_count(0)


def test_an_imported_raw_model_has_no_objective_and_changes_nothing(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 200, seed=0))
    file = {"file": ("raw.safetensors", api.get(f"/v1/models/{pets}/versions/0/export").content)}
    api.post(f"/v1/models/{pets}/versions/import", files=file).raise_for_status()
    expect(summary(visit(f"{server.url}/#/models/{pets}"))).to_contain_text("No change")


def test_a_slow_answer_never_replaces_a_newer_one(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 200, seed=0))
    upload(api, pets, "slow", outputs(PETS, 300, seed=1))
    page, held = visit(f"{server.url}/#/models/{pets}"), []
    expect(summary(page)).to_contain_text("200 rows")
    page.route("**/slow/compare*", lambda route: held.append(route))

    with page.expect_request("**/slow/compare*"):
        page.get_by_label("On the dataset").select_option("slow")
    expect(page.get_by_text("Scoring the rows")).to_be_visible()
    expect(summary(page)).to_have_count(0)
    with page.expect_event("requestfailed"):
        page.get_by_label("On the dataset").select_option("val")
    expect(summary(page)).to_contain_text("200 rows")
    assert len(held) == 1


def test_each_statement_is_about_the_dataset_shown(visit, server, api, pets):
    val, test = outputs(PETS, 300, seed=0), outputs(PETS, 300, seed=1)
    api.put(f"/v1/models/{pets}/head", json={"weight": np.eye(3).tolist()}).raise_for_status()
    no_birds, no_cats = val["labels"] != 2, test["labels"] != 0
    upload(api, pets, "val", {k: v[no_birds] for k, v in val.items()})
    upload(api, pets, "test", {k: v[no_cats] for k, v in test.items()})
    upload(api, pets, "vectors", {"features": val["logits"], "labels": val["labels"]})
    fit(server, pets, method="temperature")
    fit(server, pets, method="features", dataset="vectors")

    page = visit(f"{server.url}/#/models/{pets}?version=1")
    expect(page.get_by_text("“test” has no scored rows of “cat”")).to_be_visible()
    of_the_fit = page.get_by_text("('bird')")
    expect(of_the_fit).to_be_hidden()
    page.get_by_text("from the fit of version 1 on “val”").click()
    expect(of_the_fit).to_be_visible()
    expect(page.get_by_text("These describe the rows of “val”")).to_be_visible()

    page.get_by_label("Version", exact=True).select_option("2")
    expect(summary(page)).to_contain_text("of “vectors”")
    page.get_by_label("On the dataset").select_option("test")
    expect(page.get_by_text("“test” lacks features")).to_be_visible()
    expect(figure(page, "Reliability")).to_have_count(0)


def test_no_other_dataset_stands_in_for_a_deleted_reference(visit, server, api, pets):
    for seed, (name, skill) in enumerate({"val": 2, "train": 9, "old": 2}.items()):
        upload(api, pets, name, outputs(PETS, 300, seed, skill))
    fit(server, pets, method="temperature")
    api.put(f"/v1/models/{pets}/live", json={"version": 1}).raise_for_status()
    served = {"logits": outputs(PETS, 300, seed=7, skill=2)["logits"].tolist()}
    api.post(f"/v1/models/{pets}/predict", json=served).raise_for_status()

    page = visit(f"{server.url}/#/models/{pets}/data")
    press(page, "Delete the dataset “val”")
    expect(page.get_by_role("dialog")).to_contain_text("the reference of version 1")
    agree(page, "Delete")
    expect(page.get_by_text("Deleted the dataset")).to_be_visible()
    menus = {"Overview": "On the dataset", "Traffic": "reference", "Shift": "reference"}
    for name, menu in menus.items():
        tab(page, name)
        expect(page.locator(".tabs [aria-current]")).to_have_text(name)
        expect(page.locator(".loading")).to_have_count(0)
        expect(page.get_by_text("fitted on “val”, which is gone")).to_be_visible()
        expect(page.get_by_label(menu)).to_have_value("")
        expect(page.locator("main .badge.bad")).to_have_count(0)
        expect(page.get_by_text("probably right")).to_have_count(0)
    page.get_by_label("Labelled reference").select_option("old")
    expect(summary(page)).to_contain_text("On “old”")
