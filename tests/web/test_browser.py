import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

webdriver = pytest.importorskip("selenium.webdriver")

QUIET = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
QUIET += ["disable-component-update", "host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]


class Page:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 300, 0.1).until(lambda _: condition() or self.all(".error"))
        assert [error.text for error in self.all(".error")] == []

    def choose(self, name, value):
        self.until(lambda: self.all(f"[name={name}] [value='{value}']"))
        self[f"[name={name}] [value='{value}']"].click()

    def start(self, method, **numbers):
        self.until(self["#start"].is_enabled)
        self[f"[value={method}]"].click()
        for name, number in numbers.items():
            self[f"[name={name}]"].clear()
            self[f"[name={name}]"].send_keys(str(number))
        self["#start"].click()

    def wait_for_run(self, number):
        self.until(lambda: len(self.all("#runs tbody tr")) == number and self.all(f"[value*='runs/{number}/']"))
        return self.all("#runs tbody tr")[-1]


@contextmanager
def opened(folder, downloads):
    """The command's page, in Chromium."""
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for name in QUIET + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{name}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    command = [sys.executable, "-m", "pycaffe_lite", "ui", str(folder), "--nobrowser", "--threads=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
                browser.get(server.stdout.readline().split()[-1])
                yield Page(browser)
        finally:
            server.terminate()


def test_from_choosing_a_model_to_downloading_it(project, tmp_path):
    with opened(project, tmp_path) as page:
        page.choose("net", "net.prototxt")
        page.until(page["#layers"].is_displayed)
        assert page["[name=weights]"].get_attribute("value") == "net.caffemodel"
        assert [cell.text for cell in page.all("#layers td:first-child")] == ["hidden", "<i>norm</i>", "scores"]

        page.start("snip", steps=10_000_000)
        page.until(lambda: "Retraining: step" in page["#status"].text)
        page["#cancel"].click()
        page.until(lambda: page["#status"].text == "Cancelled.")
        assert not any(Path("pycaffe-lite-runs").iterdir())

        page.start("fpgm", steps=20)
        assert "FPGM, 40% of the operations, 20 steps" in page.wait_for_run(1).text
        page["#runs button"].click()
        page.start("int8")
        assert "from pycaffe-lite-runs/1/model.caffemodel" in page.wait_for_run(2).text
        assert len(page.all("#charts circle")) == 2 * 3

        page.browser.refresh()
        page.wait_for_run(2)
        page.all("#runs button")[-1].click()
        page.until((tmp_path / "run-2.zip").exists)
        assert zipfile.ZipFile(tmp_path / "run-2.zip").read("model.caffemodel") == (
            Path("pycaffe-lite-runs/2/model.caffemodel").read_bytes()
        )
        assert page.browser.get_log("browser") == []
