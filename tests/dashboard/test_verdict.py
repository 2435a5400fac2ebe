"""The verdict claims no more than its rows support."""

from playwright.sync_api import expect

from tests.support.pages import fit, outputs, tile, upload, verdict

PETS = [900, 90, 10]


def test_each_kind_of_evidence_gets_its_own_words(visit, server, api, pets):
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
            expect(verdict(page)).to_contain_text(each)

    says("version=1", "Clearly better", "each scored by a fit that had not seen it")
    metrics = api.get(f"/v1/models/{pets}/versions/1").json()["metrics"]
    expect(tile(page, "Log loss").first).to_have_text(f"{metrics['log_loss']:.3f}")
    expect(page.get_by_text("The pictures below are in-sample")).to_be_visible()

    says("version=2&dataset=other", "Clearly worse", "lowers balanced accuracy")
    expect(page.get_by_text("in-sample")).to_have_count(0)
    says("version=1&dataset=tiny", "Too few rows to be sure")
    expect(verdict(page).locator(".good, .bad")).to_have_count(0)
    says("version=1&baseline=2", "Could be chance", "with no interval")
    expect(tile(page, "Log loss").first).to_have_text(f"{metrics['log_loss']:.3f}")
    says("version=3&baseline=1&dataset=val", "In-sample: not a fair test")
    expect(verdict(page)).not_to_contain_text("±")

    page.goto(f"{home}?dataset=gone")
    expect(page.get_by_text("no dataset “gone”")).to_be_visible()
    expect(verdict(page)).to_have_count(0)


def test_an_imported_raw_model_has_no_objective_and_changes_nothing(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 200, seed=0))
    file = {"file": ("raw.safetensors", api.get(f"/v1/models/{pets}/versions/0/export").content)}
    api.post(f"/v1/models/{pets}/versions/import", files=file).raise_for_status()
    expect(verdict(visit(f"{server.url}/#/models/{pets}"))).to_contain_text("No change")


def test_a_slow_answer_never_replaces_a_newer_one(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 200, seed=0))
    upload(api, pets, "slow", outputs(PETS, 300, seed=1))
    page, held = visit(f"{server.url}/#/models/{pets}"), []
    expect(verdict(page)).to_contain_text("200 rows")
    page.route("**/slow/compare*", lambda route: held.append(route))

    with page.expect_request("**/slow/compare*"):
        page.get_by_label("On the dataset").select_option("slow")
    expect(page.get_by_text("Scoring the rows")).to_be_visible()
    expect(verdict(page)).to_have_count(0)
    with page.expect_event("requestfailed"):
        page.get_by_label("On the dataset").select_option("val")
    expect(verdict(page)).to_contain_text("200 rows")
    assert len(held) == 1
