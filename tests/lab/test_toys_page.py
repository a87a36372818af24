import pytest
from app_pages import open_page


@pytest.fixture(autouse=True)
def charts(monkeypatch):
    drawn = []
    monkeypatch.setattr("labcore.ui.downloads.chart", lambda figure, *_: drawn.append(figure))
    return drawn


def test_sliders_go_into_the_url_and_come_back_from_it(charts):
    page = open_page("toys")
    page.select_slider(key="toys/quadratics.V").set_value(200.0).run()
    open_page("toys", **page.query_params)
    assert ["V = 200" in figure.panels[2].title for figure in charts] == [False, True, True]


@pytest.mark.parametrize(("text", "V"), [("9999", 500), ("4.9", 5), ("nan", 10), ("many", 10)])
def test_a_value_in_the_url_goes_to_a_stop(text, V):
    assert open_page("toys", **{"quadratics.V": text}).select_slider[0].value == V


def test_a_learning_rate_that_diverges_is_explained(charts):
    page = open_page("toys", **{"quadratics.eta": "1.5"})
    assert "diverges" in page.error[0].value
    assert not charts
