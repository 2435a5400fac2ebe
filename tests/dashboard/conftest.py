"""A real Chromium. A test fails on any console error, dialog, or request to another server."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need

OFFLINE = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running while it is open."""
    path = need(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """`visit(url)` opens a page. `refusals` are the statuses that the test provokes, in order."""

    @contextmanager
    def watched(url, refusals, options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options)
        page, faults, home = context.new_page(), [], "/".join(url.split("/")[:3])
        page.set_default_timeout(90_000)

        def check_request(request):
            if not request.url.startswith((home, "data:", "blob:")):
                faults.append(f"asked for {request.url}")

        page.on(
            "console", lambda said: said.type in ("error", "warning") and faults.append(said.text)
        )
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", check_request)
        page.goto(url)
        yield page
        context.close()
        assert len(faults) == len(refusals), faults
        for fault, status in zip(faults, refusals, strict=True):
            assert f"responded with a status of {status}" in fault

    with ExitStack() as pages:
        yield lambda url, refusals=(), **options: pages.enter_context(
            watched(url, refusals, options)
        )
