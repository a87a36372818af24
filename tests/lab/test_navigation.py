import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser
ROUTES = "tour live landscape compare sweeps print claims gallery runs data toys"


def test_back_shows_what_the_url_says(page, lab):
    page.set_viewport_size({"width": 1366, "height": 768})
    # While the form is drawn again, the widget that it replaces may still follow the new one.
    preset, rate = (page.get_by_label(x, exact=True).first for x in ("Preset", "Learning rate"))
    start = page.get_by_role("button", name="Start", exact=True)
    page.goto(f"{lab}/?preset=cold&data.name=digits")
    expect(start).to_be_enabled()
    pills = [page.get_by_text(name, exact=True) for name in ("ER", "DUCT", "SI", "Plain SGD")]
    for part in (start, preset, rate, *pills, page.locator(".st-key-stream img").last):
        expect(part).to_be_in_viewport(ratio=1)
    first_rate = rate.input_value()

    rate.fill("0.02")
    rate.press("Enter")
    page.wait_for_url(re.compile("lr=0.02"))
    edited = page.url
    start.click()
    expect(page.locator(".run-card").first).to_be_visible()
    assert "/live?run=" in page.url

    page.go_back()
    expect(rate).to_have_value("0.02")
    expect(start).to_be_enabled()
    assert page.url == edited
    page.go_back()
    expect(rate).to_have_value(first_rate)
    assert page.url == f"{lab}/?preset=cold&data.name=digits"
    page.go_forward()
    expect(rate).to_have_value("0.02")
    page.reload()
    expect(rate).to_have_value("0.02")

    preset.fill("coso:")
    preset.press("Enter")
    page.wait_for_url(f"{lab}/?preset=coso")
    expect(page.get_by_text(re.compile(r"CoSO \+ Adam"))).to_be_visible()
    page.go_back()
    expect(page.get_by_text(re.compile(r"COLD \+ SGD"))).to_be_visible()
    expect(rate).to_have_value("0.02")

    page.get_by_label("Epochs per task", exact=True).fill("0")
    page.keyboard.press("Enter")
    expect(page.get_by_text("“Epochs per task” must be")).to_be_in_viewport(ratio=1)


def test_the_main_path_is_in_the_bar_and_every_route_opens_its_page(page, lab):
    page.goto(lab)
    main_path = ["New experiment", "Live", "Landscape", "Compare", "Print"]
    expect(page.locator("[data-testid=stTopNavLink]:visible")).to_contain_text(main_path)
    for route in ROUTES.split():
        page.goto(f"{lab}/{route}")
        expect(page).to_have_title(route.capitalize())
