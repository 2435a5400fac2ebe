"""Every page with awkward content: hostile names, 1,000 classes, a narrow screen, both themes."""

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import figure, fit, outputs, press, summary, tab, too_wide, upload

HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(2)</script>",
    '"><svg onload=alert(3)> $title <!--',
    "a very long name " * 10 + "indeed",
]
PHONE = {"width": 390, "height": 740}


def register(api, model, classes, counts):
    """With a hierarchy of two groups, the first of which has a hostile name too."""
    half, url = len(classes) // 2, f"/v1/models/{model}"
    tree = {"root": {"<b>group</b>": classes[:half], "others": classes[half:]}}
    api.put(url, json={"classes": classes, "counts": counts}).raise_for_status()
    api.put(f"{url}/hierarchy", json=tree).raise_for_status()
    entries = [{"true": classes[0], "predicted": classes[1], "cost": 20}]
    api.put(f"{url}/costs", json={"default": 1, "entries": entries}).raise_for_status()


def test_hostile_names_stay_text_on_a_narrow_screen(visit, server, api, model_name, tmp_path):
    counts, model_name = [900_000, 300_000, 50_000, 10_000], model_name + "-with-a-long-name" * 5
    register(api, model_name, HOSTILE, counts)
    upload(api, model_name, "val", outputs(counts, 400, seed=0, skill=1.5))
    upload(api, model_name, "new" + "-and-long" * 12, outputs(counts, 200, seed=1, skill=1))
    notes = {"description": " ".join(HOSTILE), "tags": {HOSTILE[0]: "x" * 200}}
    fit(server, model_name, method="mla", promote=True, **notes)
    served = {"logits": outputs(counts, 300, seed=2)["logits"].tolist()}
    api.post(f"/v1/models/{model_name}/predict", json=served).raise_for_status()
    report = api.get(f"/v1/models/{model_name}/datasets/val/report.html")
    (tmp_path / "report.html").write_bytes(report.content)

    for url in ((tmp_path / "report.html").as_uri(), f"{server.url}/#/models/{model_name}"):
        page = visit(url, viewport=PHONE)
        expect(page.get_by_role("region", name="Classes", exact=True).locator("bdi")).to_have_text(
            HOSTILE
        )
        expect(figure(page, "on the hierarchy")).to_contain_text("<b>group</b>")
        recall = figure(page, "Recall against")
        recall.locator("circle").first.hover(force=True)
        expect(recall.get_by_label("tip")).to_contain_text(HOSTILE[0])
        expect(page.locator("main :is(img, script, b)")).to_have_count(0)
        assert too_wide(page) == []

    for name in ("Data", "Fit", "Versions", "Shift", "Traffic"):
        tab(page, name)
        expect(page.locator(".tabs [aria-current]")).to_have_text(name)
        expect(page.locator(".loading")).to_have_count(0)
        assert too_wide(page) == [], name
        expect(page.locator("main :is(img, script, b)")).to_have_count(0)
        if name == "Shift":
            expect(figure(page, "The class prior")).to_contain_text(HOSTILE[0])


def test_a_thousand_classes_make_a_small_page(visit, server, api, model_name):
    counts = np.geomspace(1000, 5, 1000).round().astype(int).tolist()
    register(api, model_name, [f"class-{index}" for index in range(1000)], counts)
    upload(api, model_name, "val", outputs(counts, 2000, seed=0, skill=4))
    page = visit(f"{server.url}/#/models/{model_name}")
    expect(summary(page)).to_be_visible()
    expect(figure(page, "Recall against").locator("svg")).to_be_visible()
    rows = page.get_by_role("region", name="Classes").locator("tbody tr")
    expect(rows).to_have_count(100)
    assert page.locator("main *").count() < 5000

    press(page, "In training")
    expect(rows.first.locator("td").nth(1)).to_have_text("5")
    page.get_by_label("Find a class").fill("class-987")
    expect(rows.locator("bdi")).to_have_text(["class-987"])


def test_the_theme_follows_the_system_until_one_is_chosen(visit, server):
    page = visit(server.url, color_scheme="dark")
    dark, light = "rgb(15, 18, 24)", "rgb(246, 247, 249)"
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.emulate_media(color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", light)
    press(page, "Dark theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", dark)
    expect(page.get_by_role("button", name="Dark theme")).to_have_attribute("aria-pressed", "true")
