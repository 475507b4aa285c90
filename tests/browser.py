"""Opens a page in headless Chromium, and records what it logs and requests."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        raise RuntimeError("Install Chromium, or give its path in CHROMIUM.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def opened(browser, file, width=1280, ready=".item", **options):
    """Fails if the page logged anything, or asked for any other file."""
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True, **options) as context:
        page, logged, requested = context.new_page(), [], []
        page.on("console", lambda message: logged.append(message.text))
        page.on("pageerror", lambda error: logged.append(str(error)))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(file.as_uri())
        page.wait_for_selector(ready)
        yield page
        assert (logged, set(requested)) == ([], {file.as_uri()})
