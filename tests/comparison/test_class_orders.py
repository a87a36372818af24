"""Comparisons pooled over the class order."""

import numpy as np
import pytest
import tiny
from app_pages import open_page
from made_up_runs import planned_task
from scipy import stats
from scored_runs import SIZES, add_curvature, scored_run

import labcore
from labcore.comparison.groups import group_runs
from labcore.comparison.sweeps import choose_winner
from labcore.config.naming import run_names
from labcore.jobs.more_runs import more_seeds

ORDER = "data.order_seed"


def ordered(score, order, step="plain", seed=0, classes=None, **keys):
    """Without an order, as the first release stored it."""
    names = classes or (f"first of {order}", "second")
    tasks = [planned_task(10, size, classes=[n]) for size, n in zip(SIZES, names, strict=True)]
    return scored_run(score, seed=seed, step=step, keys={ORDER: order, **keys}, tasks=tasks)


def study(gains):
    """`gains[order][seed]` is what C-Flat adds."""
    return [
        ordered(60 + 5 * place + (step == "cflat") * gain, order, step, seed)
        for step in ("plain", "cflat")
        for place, order in enumerate((None, 1, 2))
        for seed, gain in enumerate(gains[place])
    ]


def test_three_orders_are_three_pairs_everywhere(flatlab, tmp_path):
    runs = [add_curvature(run, 5.0) for run in study([[1.0], [2.0], [2.5]])]
    ids = [run.id for run in runs]
    assert [g.label for g in group_runs(runs)][:2] == ["SGD, order 1993", "SGD, order 1"]
    assert f"add --over {ORDER}" in flatlab("compare", *ids)
    assert "not a setting to choose" in choose_winner(group_runs(runs), "last_accuracy").text
    found = flatlab("compare", *ids, "--over", ORDER, "--json")
    assert [(each["group"], each["runs"]) for each in found["groups"]] == [
        ("SGD", 3),
        ("C-Flat", 3),
    ]
    low, _ = stats.ttest_1samp([1, 2, 2.5], 0).confidence_interval()
    assert found["groups"][1]["last_accuracy_difference_low"] == pytest.approx(low)
    assert found["cautions"] == []
    for name in ("curves", "differences", "flatness", "cost"):
        drawn = labcore.figure(f"compare-{name}", ids, over=ORDER).data()
        assert set(drawn.group.dropna()) <= {"SGD", "C-Flat"}
    pairs = labcore.figure("compare-differences", ids, over=ORDER).data()
    pairs = pairs[pairs.quantity == "last_accuracy_seed_difference"]
    assert dict(zip(pairs[ORDER], pairs.value, strict=True)) == {1993: 1, 1: 2, 2: 2.5}
    dots = labcore.figure("compare-flatness", ids, over=ORDER).data().query("group == 'SGD'")
    assert dict(zip(dots[ORDER], dots.value, strict=True)) == {1993: 60, 1: 65, 2: 70}
    flatlab("report", *ids, "--over", ORDER, "-o", tmp_path / "report.html")
    assert "3 paired runs" in (tmp_path / "report.html").read_text("utf-8")


def test_seeds_of_one_order_count_once_between_orders():
    gains = np.array([[0.1, 0.2, 0.0], [3.0, 3.1, 2.9], [4.0, 4.2, 4.1]])
    found = labcore.compare([run.id for run in study(gains.tolist())], over=ORDER)
    ends = [found[f"last_accuracy_order_difference_{end}"][1] for end in ("low", "high", "n")]
    assert ends == pytest.approx([*stats.ttest_1samp(gains.mean(1), 0).confidence_interval(), 3])
    over_runs, between = found.verdicts[0].split("Between the 3 class orders")
    assert "higher" in over_runs and "no detectable difference" in between
    assert any("not independent evidence about orders" in text for text in found.cautions)


def test_orders_that_give_the_same_tasks_are_refused_or_cautioned():
    def pooled(**keys):
        runs = [ordered(60, order, classes="ab", **keys) for order in (1, 2)]
        return labcore.compare([run.id for run in runs], over=ORDER)

    with pytest.raises(labcore.UserError, match="copies of each other"):
        pooled(**{"data.class_order": "natural"})
    assert "The orders 1, 2 have the same" in pooled(**{"data.scenario": "rotated"}).cautions[0]
    assert not pooled(**{"data.class_order": "natural", "data.scenario": "permuted"}).cautions


def test_the_page_offers_to_pool_and_keeps_the_choice_in_its_address():
    ids = [add_curvature(run, 5.0).id for run in study([[1.0], [2.0], [2.5]])]
    page = open_page("compare", run=ids)
    next(button for button in page.button if button.label == "Pool over the orders").click().run()
    assert not page.exception and not page.error
    assert page.query_params["over"] in (ORDER, [ORDER])
    for shown in (page, open_page("compare", run=ids, over=ORDER)):
        assert shown.dataframe[0].value["Group"].tolist() == ["SGD", "C-Flat", "C-Flat − SGD"]


def test_more_seeds_go_to_every_order():
    runs = [tiny.new_run({ORDER: order}) for order in (1, 2)]
    more = more_seeds(group_runs(runs, [ORDER]), 2)
    assert run_names(more.experiments) == [
        f"ER + SGD, seed {seed}, order {order}" for order in (1, 2) for seed in (0, 1)
    ]
    assert more.to_start == 2
