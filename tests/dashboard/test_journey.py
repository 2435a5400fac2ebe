"""What a newcomer does, from an empty form to a rollback, with a mouse and with a keyboard."""

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import (
    DEMO,
    agree,
    cells,
    drop,
    figure,
    fit,
    npz,
    outputs,
    payments,
    press,
    summary,
    tab,
    tile,
    upload,
)

FILES = ("classes.csv", "hierarchy.csv", "costs.csv", "head.npz", "val.npz", "test.npz")
PETS = [900, 90, 10]


def live(api, model):
    return api.get(f"/v1/models/{model}/live").json()["version"]


def test_from_files_to_a_rollback(visit, server, api, model_name, tmp_path):
    page = visit(server.url)
    page.get_by_role("link", name="New model").click()
    page.get_by_label("Name", exact=True).fill(model_name)
    page.get_by_label("Drop in a class list").set_input_files([DEMO / name for name in FILES])
    press(page, "Create model")
    press(page, "Upload")
    expect(page.locator(".staged").get_by_text("Stored", exact=True)).to_have_count(5)
    expect(page.get_by_role("region", name="Datasets").locator("tbody tr")).to_have_count(2)

    tab(page, "Overview")
    expect(summary(page)).to_contain_text("Not adjusted yet")
    page.get_by_role("link", name="Fit a version").click()
    page.get_by_label("Method", exact=True).select_option("mla")
    press(page, "Fit")
    expect(summary(page)).to_contain_text("Version 1 raises balanced accuracy")
    assert live(api, model_name) == 0
    press(page, "Promote version 1")
    agree(page)
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()

    tab(page, "Fit")
    page.get_by_role("radio", name="Log loss").check()
    page.get_by_label("Method", exact=True).select_option("ala")
    page.get_by_label("Method", exact=True).select_option("auto")
    expect(page.get_by_role("radio", name="Log loss")).to_be_checked()
    page.get_by_text("More options").click()
    page.get_by_label("Prediction sets").fill("90")
    press(page, "Fit")
    expect(summary(page)).to_contain_text("Version 2 lowers log loss")
    expect(summary(page)).to_contain_text("against version 1")
    asked = {"version": 2, "baseline": 1}
    truth = api.get(f"/v1/models/{model_name}/datasets/test/compare", params=asked).json()
    change, before = truth["change"]["log_loss"], truth["before"]["log_loss"]
    expect(tile(page, "Log loss")).to_have_text(
        [
            f"{truth['after']['log_loss']:.3f}",
            f"−{-change['estimate']:.3f} ± {change['high'] - change['estimate']:.3f}",
            f"from {before:.3f}",
        ]
    )
    for title in ("Reliability", "Recall against", "leaderboard", "against γ", "Boundary angles"):
        expect(figure(page, title).locator("svg")).to_be_visible()
    expect(figure(page, "on the hierarchy")).to_contain_text("footwear")
    expect(figure(page, "costliest confusions")).to_contain_text("coat → ")
    expect(figure(page, "Prediction sets")).to_contain_text("90.0% of the time")

    with page.expect_download() as download:
        press(page, "Save report")
    download.value.save_as(tmp_path / "report.html")
    saved = visit((tmp_path / "report.html").as_uri(), offline=True)
    expect(saved.locator(".chart svg")).to_have_count(5)
    results = ".stack.loose"
    assert saved.locator(results).inner_text() == page.locator(results).inner_text()

    press(page, "Promote version 2")
    agree(page)
    expect(page.locator("main").get_by_text("Version 2 is live")).to_be_visible()
    assert live(api, model_name) == 2
    tab(page, "Versions")
    press(page, "Roll back to version 1")
    agree(page)
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()
    assert live(api, model_name) == 1

    with page.expect_download() as download:
        press(page, "Export version 2")
    download.value.save_as(exported := tmp_path / download.value.suggested_filename)
    tab(page, "Data")
    page.get_by_label("Drop files here").set_input_files(exported)
    press(page, "Upload")
    expect(page.locator(".staged").get_by_text("Stored", exact=True)).to_be_visible()
    assert api.get(f"/v1/models/{model_name}/versions/3").json()["method"] == "auto"

    press(page, f"Delete the model “{model_name}”")
    agree(page, "Delete")
    expect(page.get_by_role("link", name="New model")).to_be_visible()
    assert api.get(f"/v1/models/{model_name}").status_code == 404


def test_with_a_keyboard_alone(visit, server, api, model_name):
    page = visit(f"{server.url}/#/new")

    def reach(target):
        expect(target).to_be_visible()
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def activate(role, name):
        reach(page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    reach(page.get_by_label("Name", exact=True))
    page.keyboard.type(model_name)
    reach(page.get_by_label("Or type the classes"))
    page.keyboard.type("cat\ndog\nbird\n")
    activate("button", "Create model")
    reach(page.get_by_label("Drop files here"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    rows = npz(**outputs(PETS, 300, seed=0))
    chooser.value.set_files({"name": "val.npz", "mimeType": "application/zip", "buffer": rows})
    expect(page.get_by_text("300 rows of logits, all labelled")).to_be_visible()
    activate("button", "Upload")
    activate("link", "Fit a version")
    reach(page.get_by_label("Method", exact=True))
    page.keyboard.type("temp")
    activate("button", "Fit")
    activate("button", "Promote version 1")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    activate("button", "Make it live")
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()
    assert api.get(f"/v1/models/{model_name}/versions/1").json()["method"] == "temperature"

    reach(page.get_by_label("Against", exact=True))
    page.keyboard.press("ArrowUp")
    expect(summary(page)).to_contain_text("Nothing to compare with")
    expect(page.get_by_label("Against", exact=True)).to_be_focused()
    reach(figure(page, "Reliability").get_by_text("Show the numbers"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Reliability")).to_contain_text("95% interval")


def test_a_fit_that_waits_says_why_and_can_be_cancelled(visit, start_server):
    server = start_server(worker=False)
    server.api.put("/v1/models/pets", json={"classes": ["cat", "dog", "bird"]}).raise_for_status()
    upload(server.api, "pets", "val", outputs(PETS, 60, seed=0))
    page = visit(f"{server.url}/#/models/pets/fit")
    expect(page.get_by_role("option", name="mla (needs training counts)")).to_be_disabled()
    press(page, "Fit")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_text("No worker is alive")).to_be_visible()
    press(page, "Cancel")
    expect(page.get_by_text("Cancelled")).to_be_visible()
    assert server.api.get("/v1/jobs").json()["items"][0]["status"] == "cancelled"


def test_a_stale_page_changes_nothing_and_catches_up(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 300, seed=0))
    for gamma in (0.5, 1):
        fit(server, pets, method="ala", params={"gamma": gamma})

    def promote(version):
        api.put(f"/v1/models/{pets}/live", json={"version": version}).raise_for_status()

    promote(1)
    page = visit(server.url, refusals=[409], timezone_id="UTC")  # Its own context, for the clock.
    page.clock.install()
    page.get_by_role("link", name=pets).click()
    tab(page, "Versions")
    press(page, "Roll back to the raw model")
    promote(2)
    agree(page)
    expect(page.get_by_text("Nothing was changed")).to_be_visible()
    assert live(api, pets) == 2

    press(page, "Roll back to version 1")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(summary(page)).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert live(api, pets) == 2

    promote(1)
    page.clock.fast_forward(10_000)
    press(page, "Refresh")
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()


def test_a_refit_shows_what_it_inherited_and_why_it_is_not_live(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 600, seed=0))
    upload(api, pets, "tiny", outputs(PETS, 12, seed=1))
    fit(server, pets, method="temperature", coverage=0.8, promote=True)
    page = visit(f"{server.url}/#/models/{pets}/fit", refusals=[422])
    page.get_by_label("Dataset", exact=True).select_option("tiny")
    page.get_by_label("Method", exact=True).select_option("temperature")
    page.get_by_label("Make it live").check()
    page.get_by_text("More options").click()
    page.get_by_label("Coverage holds").select_option("segment")
    press(page, "Fit")
    expect(page.get_by_role("alert")).to_contain_text("“Coverage holds” is 'segment'")
    expect(page.get_by_role("alert")).not_to_contain_text("inherit")
    page.get_by_label("Coverage holds").select_option("")
    page.get_by_label("Tags").fill("run=7\nold=yes")
    press(page, "Fit")

    expect(page.get_by_text("Not promoted", exact=True)).to_be_visible()
    reason = api.get("/v1/jobs", params={"model": pets}).json()["items"][0]["result"]["reason"]
    page.get_by_role("link", name="Back to fits").click()
    expect(page.get_by_role("region", name="Recent jobs")).to_contain_text("Not promoted")
    page.get_by_role("link", name="Fit temperature on “tiny”").click()
    expect(page.locator("main")).to_contain_text(reason.split("`")[0])
    page.get_by_role("link", name="Open version 2").click()
    expect(figure(page, "was made")).to_contain_text("The coverage of the version that was then")

    tab(page, "Versions")
    press(page, "Describe version 2")
    page.get_by_label("Description").fill("From <i>epoch</i> 40")
    page.get_by_label("Tags").fill("run=a=b")
    press(page, "Save")
    expect(page.get_by_role("region", name="Versions")).to_contain_text("From <i>epoch</i> 40")
    assert api.get(f"/v1/models/{pets}/versions/2").json()["tags"] == {"run": "a=b"}


def test_a_point_is_picked_on_the_curve_and_fitted(visit, server, api, model_name):
    url = f"/v1/models/{model_name}"
    api.put(url, json={"classes": ["ok", "fraud"]}).raise_for_status()
    for seed, name in enumerate(("val", "test")):
        upload(api, model_name, name, payments(2000, seed))
    page = visit(f"{server.url}/#/models/{model_name}")
    report = api.get(f"{url}/datasets/test/report").json()
    curve = figure(page, "Precision against recall for “fraud”")
    expect(curve).to_contain_text(f"ROC-AUC{report['roc_auc']:.3f}")
    expect(curve).to_contain_text(f"Average precision{report['average_precision']:.3f}")
    expect(cells(page, "The worst-calibrated segments").first).to_have_text("webchannel")

    dot = curve.locator("circle").first
    dot.hover(force=True)
    expect(curve.get_by_label("tip")).to_contain_text("Recall")
    dot.click(force=True)
    expect(curve.get_by_role("link", name="Fit for this precision")).to_be_visible()
    curve.get_by_role("slider").fill("50")
    recall = round(report["curve"]["points"][50]["recall"]["estimate"], 3)
    curve.get_by_role("link", name="Fit for this recall").click()
    press(page, "Fit")
    expect(figure(page, "Operating point")).to_contain_text(f"recall {recall:.1%} for “fraud”")
    expect(page.get_by_text("How it decides")).to_be_visible()
    version = api.get(f"{url}/versions/1").json()
    assert (version["dataset"], version["target"]) == ("val", {"class": "fraud", "recall": recall})

    tab(page, "Data")
    page.get_by_text("Type the costs").click()
    page.get_by_label("Fixed cost of deciding ok for fraud").fill("0")
    page.get_by_label("Cost per amount of deciding ok for fraud").fill("0.5")
    press(page, "Store the costs")
    expect(cells(page, "The costs")).to_have_text(["ok", "0", "1", "fraud", "0.5 × amount", "0"])

    fit(server, model_name, method="min-cost", inherit=False)
    page.goto(f"{server.url}/#/models/{model_name}?version=2")
    expect(figure(page, "The leaderboard, by log loss")).not_to_contain_text("cost")
    press(page, "Promote version 2")
    expect(page.get_by_role("dialog")).to_contain_text("amounts")
    agree(page)
    expect(page.locator("main").get_by_text("Version 2 is live")).to_be_visible()
    tab(page, "Versions")
    rows = payments(5, seed=2)
    given = {**rows, "rows": {"channel": rows["segment_channel"]}}
    *setup, call = page.locator("pre").inner_text().splitlines()
    exec("\n".join(setup), given)
    assert "probabilities=probabilities" in call
    assert eval(call, given).version == 2


def test_a_multi_label_model_from_its_tags_to_its_traffic(visit, server, api, model_name):
    random, url = np.random.default_rng(0), f"/v1/models/{model_name}"
    flags = (random.random((400, 3)) < [0.4, 0.2, 0.1]).astype(int)
    logits = 3 * flags + random.normal(-3, 1, flags.shape)
    page = visit(f"{server.url}/#/new")
    page.get_by_label("Name", exact=True).fill(model_name)
    page.get_by_label("Task").select_option("multilabel")
    tags = "name,count\nloan,400\ncard,200\nfee,100\n"
    drop(page, {"tags.csv": tags, "val.npz": npz(logits=logits, labels=flags)}, "Drop in a class")
    press(page, "Create model")
    press(page, "Upload")
    expect(page.get_by_text("3 tags, multi-label")).to_be_visible()
    expect(page.locator(".resource h3")).to_have_text(["Counts", "Head"])
    expect(page.locator(".tabs a")).to_have_text(["Overview", "Data", "Fit", "Versions", "Traffic"])

    page.get_by_role("link", name="Fit a version").click()
    expect(page.locator(".choice strong")).to_have_text(
        ["Default", "Log loss", "F1", "Operating point"]
    )
    expect(page.get_by_label("Prediction sets")).to_have_count(0)
    page.get_by_role("radio", name="F1").check()
    page.get_by_label("Make it live").check()
    press(page, "Fit")
    expect(summary(page)).to_contain_text("Version 1 raises micro F1")
    metrics = api.get(f"{url}/versions/1").json()["metrics"]
    shown = float(tile(page, "Exact match").first.inner_text().removesuffix("%"))
    assert abs(shown - 100 * metrics["accuracy"]) < 0.0501  # A tie may round either way.
    page.get_by_label("Precision-recall of").select_option("fee")
    expect(figure(page, "for “fee”").locator("svg")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Save report")
    assert '"curve": {"name": "fee"' in download.value.path().read_text()

    given = api.post(f"{url}/predict", json={"logits": logits.tolist()}).json()["labels"]
    tab(page, "Traffic")
    figure(page, "Tag rates").get_by_text("Show the numbers").click()
    rate = np.mean(["loan" in row for row in given])
    shown = cells(page, "Tag rates").nth(1).inner_text()
    assert abs(float(shown.rstrip("%")) - 100 * rate) < 0.051
    expect(page.get_by_text("Labelled reference")).to_have_count(0)
    expect(page.locator("main .notice")).to_have_count(0)


def test_rows_without_labels_can_only_match_a_prior(visit, server, api, pets):
    upload(api, pets, "new", {"logits": outputs(PETS, 300, seed=0)["logits"]})
    page = visit(f"{server.url}/#/models/{pets}/fit")
    expect(page.get_by_label("Method", exact=True)).to_have_value("match-prior")
    expect(page.get_by_label("Make it live")).to_be_hidden()
    press(page, "Fit")
    expect(page.get_by_text("Nothing was validated")).to_be_visible()
    expect(page.get_by_text("which is gone")).to_have_count(0)
    tab(page, "Versions")
    expect(page.get_by_text("Not validated")).to_be_visible()
