"""What a newcomer does, from an empty form to a rollback, with a mouse and with a keyboard."""

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import DEMO, fit, npz, outputs, picture, press, tab, tile, upload, verdict

FILES = ("classes.csv", "hierarchy.csv", "costs.csv", "head.npz", "val.npz", "test.npz")
PETS = [900, 90, 10]


def live(api, model):
    return api.get(f"/v1/models/{model}/live").json()["version"]


def agree(page, verb="Make it live"):
    press(page.get_by_role("dialog"), verb)


def test_from_files_to_a_rollback(visit, server, api, model_name, tmp_path):
    page = visit(server.url)
    page.get_by_role("link", name="New model").click()
    page.get_by_label("Name", exact=True).fill(model_name)
    page.get_by_label("Drop in classes.csv").set_input_files([DEMO / name for name in FILES])
    press(page, "Create model")
    press(page, "Upload")
    expect(page.locator(".staged").get_by_text("Stored")).to_have_count(5)
    expect(page.get_by_role("region", name="Datasets").locator("tbody tr")).to_have_count(2)

    tab(page, "Overview")
    expect(verdict(page)).to_contain_text("Not adjusted yet")
    page.get_by_role("link", name="Fit a version").click()
    page.get_by_label("Method").select_option("mla")
    press(page, "Fit")
    expect(verdict(page)).to_contain_text("Version 1 raises balanced accuracy")
    assert live(api, model_name) == 0
    press(page, "Promote version 1")
    agree(page)
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()

    tab(page, "Fit")
    page.get_by_text("More options").click()
    page.get_by_label("coverage").fill("90")
    press(page, "Fit")
    expect(verdict(page)).to_contain_text("Version 2 lowers log loss")
    expect(verdict(page)).to_contain_text("against version 1")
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
        expect(picture(page, title).locator("svg")).to_be_visible()
    expect(picture(page, "on the hierarchy")).to_contain_text("footwear")
    expect(picture(page, "costliest confusions")).to_contain_text("coat → ")
    expect(picture(page, "Prediction sets")).to_contain_text("90.0% of the time")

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
    expect(page.locator(".staged").get_by_text("Stored")).to_be_visible()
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
    activate("button", "Upload")
    activate("link", "Fit a version")
    reach(page.get_by_label("Method"))
    page.keyboard.type("temp")
    activate("button", "Fit")
    activate("button", "Promote version 1")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    activate("button", "Make it live")
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()
    assert api.get(f"/v1/models/{model_name}/versions/1").json()["method"] == "temperature"

    reach(page.get_by_label("Against", exact=True))
    page.keyboard.press("ArrowUp")
    expect(verdict(page)).to_contain_text("Nothing to compare with")
    expect(page.get_by_label("Against", exact=True)).to_be_focused()
    reach(picture(page, "Reliability").get_by_text("Show the numbers"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Reliability")).to_contain_text("95% interval")


def test_refusals_are_shown_and_overwrite_nothing(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 60, seed=0))
    page = visit(f"{server.url}/#/new", refusals=[422, 409])
    page.get_by_label("Name", exact=True).fill(pets)
    page.get_by_label("Or type the classes").fill("a\nb")
    press(page, "Create model")
    expect(page.get_by_role("alert")).to_contain_text("already a model")

    def drop(**contents):
        files = [{"name": name, "mimeType": "", "buffer": data} for name, data in contents.items()]
        page.get_by_label("Drop files here").set_input_files(files)
        press(page, "Upload")

    def rows():
        return api.get(f"/v1/models/{pets}/datasets/val").json()["rows"]

    page.goto(f"{server.url}/#/models/{pets}/data")
    drop(**{"wide.npz": npz(logits=np.zeros((4, 7)))})
    expect(page.get_by_role("alert")).to_contain_text("7")
    press(page, "Remove wide.npz")
    drop(**{"logits.json": b"[[2, 0, 0], [0, 2, 0]]", "labels.json": b'["cat", "dog"]'})
    expect(page.get_by_role("button", name="Replace it")).to_be_visible()
    assert rows() == 60
    press(page, "Replace it")
    expect(page.locator(".staged").get_by_text("Stored")).to_be_visible()
    assert rows() == 2


def test_arrays_in_files_of_their_own_find_their_datasets(visit, server, api, pets, tmp_path):
    for pattern, rows in (("val_{}.npy", 30), ("{}-test.npy", 40)):
        for name, array in outputs(PETS, rows, seed=0).items():
            np.save(tmp_path / pattern.format(name), array)
    page = visit(f"{server.url}/#/models/{pets}/data")
    page.get_by_label("Drop files here").set_input_files(sorted(tmp_path.glob("*.npy")))
    expect(page.locator(".staged")).to_have_count(2)
    press(page, "Upload")
    expect(page.locator(".staged").get_by_text("Stored")).to_have_count(2)
    stored = api.get(f"/v1/models/{pets}/datasets").json()["items"]
    assert {each["name"]: each["labelled_rows"] for each in stored} == {"val": 30, "test": 40}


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


def test_a_page_says_when_another_version_goes_live(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 300, seed=0))
    fit(server, pets, method="ala")
    page = visit(server.url)
    page.clock.install()
    page.get_by_role("link", name=pets).click()
    expect(verdict(page)).to_be_visible()
    api.put(f"/v1/models/{pets}/live", json={"version": 1}).raise_for_status()
    page.clock.fast_forward(10_000)
    press(page, "Refresh")
    expect(page.locator("main").get_by_text("Version 1 is live")).to_be_visible()
