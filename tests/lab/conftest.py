"""A real server with real workers, and headless Chromium to drive it."""

import os
import sys

import pytest

from labcore.paths import BUNDLE

sys.path.append(str(BUNDLE / "benchmarks"))
from rows import lab_browser


@pytest.fixture
def page():
    executable = lab_browser.chromium()
    if executable is None:
        reason = f"needs Playwright, and one of {', '.join(lab_browser.BROWSERS)} on PATH"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with lab_browser.browser_tab(executable) as page:
        yield page


@pytest.fixture
def lab(page, private_store, tmp_path):
    """The address of a lab started as a user would start it."""
    log = tmp_path / "server.log"
    with lab_browser.server(log, tmp_path) as address:
        yield address
    assert "Traceback" not in log.read_text()


@pytest.fixture(autouse=True)
def no_links(monkeypatch):
    """A page is run here without the navigation that its links need. The browser test has it."""
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", lambda *_, **__: None)
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)
