"""Headless Chromium that can reach nothing but files and this machine's own servers."""

import shutil
from contextlib import contextmanager

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")
_LOCAL = ("file:", "data:", "blob:", "http://127.0.0.1:")


@contextmanager
def browser_page():
    """Yields a page, and a list that collects its script errors and its requests to elsewhere."""
    from playwright.sync_api import sync_playwright

    if not (path := next(filter(None, map(shutil.which, _NAMES)), None)):
        pytest.skip("needs Chromium on the PATH")
    problems = []

    def refuse(route):
        problems.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.route(lambda url: not url.startswith(_LOCAL), refuse)
        page.on("pageerror", lambda error: problems.append(str(error)))
        try:
            yield page, problems
        finally:
            browser.close()
