"""A headless Chromium for the tests, which can reach nothing but this machine."""

import json
import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.servers import require

OPTIONS = (
    "--headless=new",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


def start(logs=True):
    from selenium import webdriver

    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    options = webdriver.ChromeOptions()
    options.binary_location = require(found, "Chromium (apt-get install chromium chromium-driver)")
    # Chromium's sandbox refuses to start as root.
    for option in OPTIONS + ("--no-sandbox",) * (os.geteuid() == 0):
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"} if logs else {})
    # Given the driver's path, Selenium downloads none.
    driver = require(shutil.which("chromedriver"), "chromedriver (apt-get install chromium-driver)")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="session")
def chromium():
    with start() as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    """Selenium's driver, on a blank page 1280 pixels wide, with empty logs."""
    resize(chromium, 1280, 900)
    prefer(chromium, "light")
    chromium.get("about:blank")
    console_errors(chromium)
    requests(chromium)
    yield chromium
    chromium.get("about:blank")


def resize(browser, width, height):
    """Sets the page's size, which unlike the window's may be a phone's."""
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def prefer(browser, scheme):
    """`light` or `dark`."""
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def in_sight(browser, element):
    """Whether its last line is on the screen, and nothing covers it."""
    script = """const box = arguments[0].getBoundingClientRect();
        return arguments[0].contains(document.elementFromPoint(box.left + 5, box.bottom - 5))"""
    return browser.execute_script(script, element)


def console_errors(browser):
    """Since the last call."""
    return [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]


def requests(browser):
    """The addresses that pages have asked for since the last call, but for `data:` ones."""
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = (e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent")
    return [url for url in urls if urlsplit(url).scheme not in ("data", "blob", "chrome")]
