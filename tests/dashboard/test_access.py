"""The key prompt, the API reference, and what is served without a key."""

import pytest
from playwright.sync_api import expect

from calibrant.services import keys
from tests.support.pages import press, tab
from tests.support.server import eventually

KEY = "a-key-that-is-long-enough-for-the-server"


def enter(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    press(page, "Continue")


def test_the_references_examples_work_in_order_and_a_key_opens_what_it_may(visit, start_server):
    server = start_server(api_key=KEY)
    reader = keys.create(server.store, "reader", ["read"])
    page = visit(server.url, refusals=[401])
    enter(page, "mistyped")
    expect(page.get_by_role("alert")).to_contain_text("does not know that key")
    enter(page, KEY)
    expect(page.get_by_text("Make a classifier better")).to_be_visible()
    expect(page.get_by_role("link", name="New model")).to_be_visible()
    assert KEY not in page.url + page.evaluate("JSON.stringify(localStorage) + document.cookie")

    page.get_by_role("link", name="API").click()

    def tried(route):
        page.locator(".nav-bar-path").filter(has=page.get_by_text(route, exact=True)).first.click()
        expect(page.get_by_role("heading", name=route, exact=True)).to_be_visible()
        with page.expect_response(lambda reply: "/v1/" in reply.url) as reply:
            page.get_by_role("button", name="TRY").click()
        assert reply.value.ok, reply.value.text()
        return reply.value.json()

    assert tried("Register a model")["classes"] == ["cat", "dog", "bird"]
    assert tried("Upload a dataset")["labelled_rows"] == 12
    assert server.wait(tried("Fit a version"))["status"] == "succeeded"
    assert tried("Promote a version, or roll back to one")["version"] == 1
    assert tried("Predict")["version"] == 1
    assert tried("Score a dataset")["request"]["format"] == "csv"

    page.goto(f"{server.url}/#/models/pets/versions")
    press(page, "Roll back to the raw model")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_text("Forget key").dispatch_event("click")
    expect(page.get_by_role("dialog")).to_have_count(0)

    enter(page, reader)
    for name in ("Overview", "Data", "Fit", "Versions", "Shift", "Traffic"):
        tab(page, name)
        expect(page.locator(".tabs [aria-current]")).to_have_text(name)
        expect(page.locator(".loading")).to_have_count(0)
        expect(page.locator("main .card:visible").first).to_be_visible()
        expect(
            page.locator("main :is(form, .dropzone, button.primary, button.bad):visible")
        ).to_have_count(0)
    page.goto(f"{server.url}/#/new")
    expect(page.get_by_text("This key is read-only")).to_be_visible()
    page.get_by_role("link", name="Models", exact=True).click()
    expect(page.get_by_role("link", name="pets")).to_be_visible()
    expect(page.get_by_role("link", name="New model")).to_be_hidden()

    keys.revoke(server.store, "reader")
    with server.client(reader) as revoked:
        eventually(lambda: revoked.get("/v1/models").status_code == 401)
    page.get_by_role("link", name="pets").click()
    expect(page.get_by_text("This server needs a key")).to_be_visible()


@pytest.mark.parametrize("path", ["/", "/docs", "/static/report.html"])
def test_only_the_servers_own_scripts_may_run(api, path):
    policy = api.get(path).headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "frame-ancestors 'none'" in policy
    assert path == "/docs" or "unsafe" not in policy


@pytest.mark.parametrize("path", ["%2e%2e/report.py", "js", "%00", "missing.js"])
def test_nothing_but_the_static_files_is_served(api, path):
    assert api.get(f"/static/{path}").status_code == 404


def test_a_browser_checks_its_copy_of_a_file(api):
    first = api.get("/static/js/main.js")
    assert first.headers["cache-control"] == "no-cache"
    again = api.get("/static/js/main.js", headers={"If-None-Match": first.headers["etag"]})
    assert again.status_code == 304
