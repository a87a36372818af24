"""A real server with real workers, and headless Chromium to drive it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from labcore.store import locks
from labcore.store.runs import run_ids, stored_run

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",  # 3-D without a GPU
]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


@pytest.fixture
def page():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        reason = f"no browser on PATH (looked for {', '.join(BROWSERS)}); install Chromium"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(90_000)
        hosts, errors = set(), []
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.on("pageerror", errors.append)
        yield page
        browser.close()
    assert hosts - {None} == {"127.0.0.1"}
    assert errors == []


@pytest.fixture
def lab(page, private_store, tmp_path):
    """The address of a lab started as a user would start it."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]

    def listening():
        assert server.poll() is None, log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    log = tmp_path / "server.log"
    command = [sys.executable, "-m", "labcore.cli", "--port", str(port), "--no-browser"]
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, cwd=tmp_path)
    try:
        wait_until(listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)
        for run_id in run_ids():
            stored_run(run_id).request_pause()
    # Idle workers leave with their server.
    wait_until(lambda: not any(map(locks.is_held, private_store.glob("workers/slot-*.lock"))))
    assert "Traceback" not in log.read_text()


@pytest.fixture(autouse=True)
def no_links(monkeypatch):
    """A page is run here without the navigation that its links need. The browser test has it."""
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", lambda *_, **__: None)
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)
