"""A real Chromium. A test fails on any console error, dialog, or request to another server."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need

ARGUMENTS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # These three save about a third of the CPU time of each page.
    "--disable-software-rasterizer",
    "--in-process-gpu",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
)

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running while it is open."""
    path = need(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=ARGUMENTS)
        yield launched
        launched.close()


def new_page(browser, **options):
    usual = {"viewport": {"width": 1280, "height": 800}, "reduced_motion": "reduce"}
    page = browser.new_page(**usual | options)
    page.set_default_timeout(60_000)
    return page


@pytest.fixture(scope="module")
def shared_page(browser):
    """Loading the dashboard in a tab that has held it before takes half the time."""
    return new_page(browser)


@pytest.fixture
def visit(browser, shared_page):
    """`visit(url)` opens a page: the shared tab, or with options for its context a new one.

    `refusals` are the statuses that the test provokes, in order.
    """

    @contextmanager
    def watched(url, refusals, options):
        page = new_page(browser, **options) if options else shared_page
        faults, allowed = [], ("/".join(url.split("/")[:3]), "data:", "blob:")
        listeners = {
            "console": lambda said: said.type in ("error", "warning") and faults.append(said.text),
            "pageerror": lambda error: faults.append(error.stack),
            "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
            "request": lambda sent: sent.url.startswith(allowed) or faults.append(sent.url),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
        page.goto(url)
        yield page
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        if options:
            page.close()
        else:
            page.goto("about:blank")
            page.unroute_all(behavior="ignoreErrors")
        assert len(faults) == len(refusals), faults
        for fault, status in zip(faults, refusals, strict=True):
            assert f"responded with a status of {status}" in fault

    with ExitStack() as pages:
        yield lambda url, refusals=(), **options: pages.enter_context(
            watched(url, refusals, options)
        )
