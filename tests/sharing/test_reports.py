import os
import shutil

import pytest
import tiny
import tomli_w
from zips import ODD

from labcore.analysis.measure import make_request, measure
from labcore.figures.build import live_figure_names
from labcore.sharing import report
from labcore.sharing.report import report_html
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


def test_a_runs_report_says_what_came_out_and_how_to_repeat_it():
    run = tiny.train()
    page, summary = report_html([run], "One"), run.summary()
    for text in (
        f"<th>Average accuracy (%)<td>{summary['average_accuracy']:.2f}",
        summary["weights_sha256"],
        run.manifest.data_fingerprint,
        f"torch {run.manifest.versions['torch']}",
        "flatlab train config.toml",
        "batch_size = 16",
    ):
        assert text in page
    assert page.count("<figure>") == len(live_figure_names([run]))
    assert page.count("* plotly.js v") == 1


def test_a_run_that_has_not_started_has_a_report():
    assert "there are no results" in report_html([tiny.new_run()], "New")


def test_figures_beyond_the_bound_are_named(monkeypatch):
    monkeypatch.setattr(report, "MOST_FIGURE_BYTES", 100)
    page = report_html([tiny.train()], "One")
    assert "<figure>" not in page
    assert "Left out to keep the file small: " in page


def test_two_hundred_runs_make_a_small_report(private_store):
    first, runs = tiny.train({"train.snapshots": 0}), []
    for index in range(200):
        folder = private_store / "runs" / f"20260101-000000-{index:06x}"
        shutil.copytree(first.path, folder, ignore=shutil.ignore_patterns("checkpoints"))
        optimizer = first.config["optimizer"] | {"lr": 0.01 * (1 + index // 10)}
        config = first.config | {"seed": index % 10, "optimizer": optimizer}
        (folder / "config.toml").write_text(tomli_w.dumps(config))
        runs.append(RunFolder(folder))
    page = report_html(runs, "Many")
    assert page.count("<details") == 200
    assert "Differences are paired by seed" in page
    assert len(page) < 7e6


@pytest.mark.browser
def test_a_browser_draws_it_offline_and_names_stay_text(tmp_path):
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no browser; install Chromium")
    from playwright.sync_api import sync_playwright

    runs = [tiny.train({"step.name": step}) for step in ("plain", "cflat")]
    runs[0].rename(ODD)
    runs[0].set_state(Status.FINISHED, ODD)
    request = make_request(runs[0], "surface", {"samples": 24, "points": 5})
    list(measure(runs[0], "surface", request))
    (file := tmp_path / "report.html").write_text(report_html(runs, ODD), "utf-8")
    flags = ["--disable-background-networking", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        page, requests, errors = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.goto(file.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=90_000)
        assert page.title() == page.inner_text("h1") == ODD
        assert ODD in page.locator(".legendtext").all_text_contents()
        assert page.locator("b, img:not(.picture)").count() == 0
        assert page.locator(".js-plotly-plot").count() == page.locator("figure").count() > 5
        assert page.locator("img.picture").count() == 1  # the surface, for print
        browser.close()
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [file.as_uri()]
    assert errors == []
