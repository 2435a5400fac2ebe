"""The journey in Firefox. Playwright cannot drive a stock Firefox, so Selenium does."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import WebDriverWait

from tests.support.needs import need
from tests.support.pages import DEMO


@pytest.fixture
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = need(
        shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox"
    )
    options.add_argument("--headless")
    service = webdriver.FirefoxService(need(shutil.which("geckodriver"), "geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        yield driver


def test_from_files_to_traffic_and_a_rollback(firefox, server, api, model_name, tmp_path):
    # An element that is not there yet, or has just been redrawn, is looked for again.
    until = WebDriverWait(firefox, 90, 0.05, [WebDriverException]).until

    def find(path):
        return firefox.find_element(By.XPATH, path)

    def click(text):
        path = f"//main[not(@inert)]//*[self::a or self::button][.='{text}']"
        until(lambda _: find(f"{path} | //dialog//button[.='{text}']").click() or True)

    def sees(text):
        until(lambda _: text in find("//main").text, text)
        assert not firefox.find_elements(By.CSS_SELECTOR, "[role=alert]")

    def has_charts(least):
        until(lambda _: len(firefox.find_elements(By.CSS_SELECTOR, ".chart svg")) >= least)

    firefox.get(server.url)
    click("New model")
    until(lambda _: find("//input[@required]")).send_keys(model_name)
    (tmp_path / "classes.txt").write_text("ok\nfraud\n")
    files = [tmp_path / "classes.txt", DEMO / "fraud-val.npz", DEMO / "fraud-test.npz"]
    find("//input[@type='file']").send_keys("\n".join(map(str, files)))
    sees("2 classes, from classes.txt")
    click("Create model")
    sees("12,000 rows of probabilities, all labelled")
    click("Upload")
    sees("as the dataset “fraud-test”")

    click("Overview")
    has_charts(2)
    find("//input[@type='range']").send_keys(Keys.RIGHT)
    click("Fit for this recall")
    until(lambda _: find("//option[@value='beta']")).click()
    until(lambda _: find("//form//button[.='Fit']")).click()
    sees("Version 1 lowers log loss")
    sees("The target is recall")
    has_charts(2)
    click("Promote version 1")
    click("Make it live")
    sees("Version 1 is live")

    url = f"/v1/models/{model_name}"
    api.post(f"{url}/predict", json={"probabilities": [0.01, 0.9]}).raise_for_status()
    click("Shift")
    sees("is probably right on")
    click("Traffic")
    sees("Decision rates")
    has_charts(3)
    click("Versions")
    click("Roll back to the raw model")
    click("Make it live")
    sees("Raw model is live")
    assert api.get(f"{url}/live").json()["version"] == 0

    report = tmp_path / "report.html"
    report.write_bytes(api.get(f"{url}/datasets/fraud-test/report.html?version=1").content)
    firefox.get(report.as_uri())
    sees("Version 1 lowers log loss")
    has_charts(2)
