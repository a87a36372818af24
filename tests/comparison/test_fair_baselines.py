"""The tuned and the equal-passes controls, mostly on runs whose scores are made up."""

import math

import pytest
import tiny
from app_pages import open_page
from scored_runs import _scores, seeds

import labcore
from labcore.comparison.controls import AS_RUN, TUNED, Controls, Pairing
from labcore.comparison.groups import group_runs
from labcore.errors import UserError
from labcore.jobs.fair import next_stage, train_controls
from labcore.store.runs import run_ids
from labcore.store.schema.run import Status, Tracking
from labcore.store.studies import stored_sweeps


class Trainer:
    """Validation peaks at the rate `best`, while test scores only fall as the rate rises.

    C-Flat takes 4 passes a step and adds 3 points. Epochs add nothing.
    """

    def __init__(self, best=0.1, diverges_above=math.inf):
        self.best, self.diverges_above, self.trained = best, diverges_above, []

    def __call__(self, sweep):
        for run in sweep.runs():
            if not run.status.ended:
                self.finish(run)

    def finish(self, run):
        self.trained.append(config := run.config)
        rate, flat = config["optimizer"]["lr"], config["step"]["name"] == "cflat"
        best = 0.05 if flat else self.best
        test = 50 - math.log2(rate) + flat * (3 + config["seed"] / 100)
        passes = 9 * config["train"]["epochs"] * (4 if flat else 1)
        results = _scores(test, [[test]]) | {"gradient_passes": passes, "warnings": []}
        if config["data"]["validation"]:
            held = 50 - abs(math.log2(rate / best))
            results["validation"] = _scores(held, [[held]])
        run.set_state("diverged" if rate > self.diverges_above else "finished", results=results)
        return run


def comparison(trainer, *keys, seeds=(0, 1)):
    arms = ({"seed": seed, "step.name": step} for step in ("plain", "cflat") for seed in seeds)
    return group_runs([trainer.finish(tiny.new_run(arm, *keys)) for arm in arms])


def controls_of(groups, trainer):
    return train_controls(groups, groups[0], "Steps", trainer, lambda text: None)


def test_the_rate_is_chosen_on_validation_data_and_retrained_as_the_arm_was():
    groups = comparison(trainer := Trainer(best=0.1))
    first = next_stage(groups, groups[0])
    assert (first.to_train, first.later, len(run_ids())) == (20, 6, 4)
    controls = controls_of(groups, trainer)
    _, tuned, longer = controls.arms[0]
    assert tuned.arm.runs == groups[1].runs  # its own rate won, so its runs are reused
    for new, old in zip(tuned.baseline.runs, groups[0].runs, strict=True):
        assert new.config == old.config | {"optimizer": old.config["optimizer"] | {"lr": 0.1}}
    assert [run.config["train"]["epochs"] for run in longer.baseline.runs] == [8, 8]
    table = controls.table(["last_accuracy"])
    assert [each["last_accuracy_difference"] for each in table.records] == pytest.approx(
        [3.005, 4.005, 3.005]
    )
    assert any("72 gradient passes, 100% of the 72" in note for note in table.notes)
    assert controls.verdicts()[0].count("the difference survives") == 2
    assert len(trainer.trained) == 4 + 20 + 4
    assert controls_of(groups, trainer).verdicts() == controls.verdicts()
    assert len(trainer.trained) == len(run_ids()) == 28


@pytest.mark.parametrize(
    ("best", "rate", "outcome"),
    [(0.05 / 8, "0.00625", "does not survive"), (1e-5, "0.003125", "is reversed")],
)
def test_a_grid_is_extended_and_then_flagged(best, rate, outcome):
    trainer = Trainer(best)
    controls = controls_of(comparison(trainer), trainer)
    assert controls.arms[0][1].baseline.label == f"SGD at rate {rate}"
    assert f"With tuned rates, the difference {outcome}" in controls.verdicts()[0]
    assert any("a lower one may be better" in text for text in controls.cautions) == (best < 1e-3)
    assert sorted(s.name for s in stored_sweeps()) == [
        "Steps, fair baselines",
        "Steps, tuning the rates",
    ]


def test_an_interval_that_only_widens_settles_nothing():
    as_run = group_runs([*seeds(60, 61, 62), *seeds(62, 63.1, 63.9, step="cflat")])
    noisy = group_runs([*seeds(60, 61, 62), *seeds(70, 58, 63, step="cflat")])
    pairings = [Pairing(AS_RUN, *as_run[::-1]), Pairing(TUNED, *noisy[::-1])]
    assert "the difference is not resolved" in Controls([pairings]).verdicts()[0]


def test_a_rate_that_diverges_is_passed_over():
    trainer = Trainer(best=0.2, diverges_above=0.1)
    assert controls_of(comparison(trainer), trainer).arms[0][1].baseline.label == "SGD at rate 0.1"


def test_it_carries_on_after_a_stop_without_training_anything_twice():
    groups = comparison(trainer := Trainer(), seeds=[0])

    def stopping(sweep):
        trainer.finish(sweep.runs()[0])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        controls_of(groups, stopping)
    assert next_stage(groups, groups[0]).to_train == 9
    with pytest.raises(UserError, match="did not end"):
        controls_of(groups, lambda sweep: None)
    assert "not judged on one seed" in controls_of(groups, trainer).verdicts()[0]
    assert len(trainer.trained) == len(run_ids()) == 2 + 10 + 2


def test_more_epochs_move_the_milestones_and_the_first_tasks_epochs():
    keys = {"optimizer.schedule": "milestones", "optimizer.milestones": [0.25, 1.0]}
    groups = comparison(trainer := Trainer(), keys | {"train.first_epochs": 3}, seeds=[0])
    config = controls_of(groups, trainer).arms[0][2].baseline.runs[0].config
    assert (config["optimizer"]["milestones"], config["train"]["first_epochs"]) == ([0.25, 4], 12)


def test_pooled_orders_stay_paired():
    trainer = Trainer()
    runs = [r for o in (1, 2) for g in comparison(trainer, {"data.order_seed": o}) for r in g.runs]
    with pytest.raises(UserError, match="Pool over"):
        controls_of(group_runs(runs), trainer)
    controls = controls_of(group_runs(runs, ["data.order_seed"]), trainer)
    assert [row[2] for row in controls.table().rows] == ["4", "4", "4"]
    assert "between class orders" in controls.verdicts()[0]


def test_what_cannot_be_tuned_is_refused_before_anything_starts():
    def refusal(runs, over=()):
        before, groups = run_ids(), group_runs(runs, over)
        with pytest.raises(UserError) as error:
            controls_of(groups, Trainer())
        assert run_ids() == before
        return str(error.value)

    plain, flat = (group.runs[0] for group in comparison(Trainer(), seeds=[0]))
    stepless = Trainer().finish(tiny.new_run({"method.name": "simplecil"}))
    assert "two settings or more" in refusal([plain])
    assert "no learning rate to tune" in refusal([plain, stepless])
    assert "cannot be pooled over optimizer.lr" in refusal([plain, flat], ["optimizer.lr"])
    flat.set_state(Status.PAUSED)
    assert "Finish those of" in refusal([plain, flat])
    fork = {"parent": plain.id, "checkpoint": "task-0001", "task": 1, "step": 6}
    flat.update_manifest(fork=fork | {"events_offset": 0, "changes": {}})
    assert "is a fork" in refusal([plain, flat])
    flat.update_manifest(fork=None, tracked=Tracking(sources=[1]))
    assert "its own loop" in refusal([plain, flat])


def test_one_click_runs_both_stages_and_a_later_visit_carries_on(monkeypatch):
    trainer = Trainer()
    ids = [run.id for group in comparison(trainer) for run in group.runs]
    monkeypatch.setattr("labcore.ui.views.analyses.follow_comparison", lambda *_: None)

    def offer(page):
        return next(button for button in page.button if "fair baselines" in button.label)

    def only_tuning(sweep):
        if "tuning" in sweep.name:
            trainer(sweep)

    monkeypatch.setattr("labcore.ui.views.fair.start_sweep", only_tuning)
    page = open_page("compare", run=ids)
    assert (offer(page).label, len(run_ids())) == ("Add fair baselines (about 26 more runs)", 4)
    offer(page).click().run()
    assert len(run_ids()) == 28

    monkeypatch.setattr("labcore.ui.views.fair.start_sweep", trainer)
    page = open_page("compare", run=ids)
    assert offer(page).label == "Add fair baselines (4 more runs)"
    offer(page).click().run()
    assert page.dataframe[1].value["Control"].tolist() == ["As run", "Tuned rates", "Equal passes"]
    assert len(run_ids()) == 28


def test_the_command_and_python_train_the_same_controls(flatlab, monkeypatch, tmp_path):
    monkeypatch.setattr("labcore.jobs.sweeps.run_sweep", tiny.train_sweep_here)
    monkeypatch.setattr("labcore.jobs.fair.LAST_POWER", 2)
    quick = {"train.epochs": 1, "train.snapshots": 0, "train.evaluations": 1, "data.tasks": 2}
    ids = [tiny.train(quick, {"step.name": step}).id for step in ("plain", "sam")]
    flatlab("compare", *ids, "--fair", "--dry-run")
    assert len(run_ids()) == 2
    found = flatlab("compare", *ids, "--fair", "-o", tmp_path / "table.md", "--json")["fair"]
    assert "Equal passes" in (tmp_path / "table-fair.md").read_text()
    (longer,) = found["controls"][2]["baseline_run_ids"]
    passes = [labcore.open_run(each).summary()["gradient_passes"] for each in (longer, ids[1])]
    assert passes[0] == passes[1]
    stored, compared = run_ids(), labcore.compare(ids, fair=True)
    assert (compared.controls.verdicts, run_ids()) == (found["verdicts"], stored)
    assert "Fair baselines" in repr(compared)
