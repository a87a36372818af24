import numpy as np
import pytest
from made_up_runs import accuracies, planned_task
from scipy import stats
from scored_runs import add_curvature, rho_by_lambda, scored_run, seeds

from labcore.analysis.kinds.curvature import HessianRequest
from labcore.comparison.analysed import COMPARABLE_REQUEST
from labcore.comparison.cautions import cautions, curvature_cautions
from labcore.comparison.curves import accuracy_curve
from labcore.comparison.groups import baseline_of, group_runs, one_seed_each
from labcore.comparison.metrics import has_curvature, value_of
from labcore.comparison.statistics import estimate, paired_difference
from labcore.comparison.sweeps import choose_winner
from labcore.errors import UserError
from labcore.store.events import EventWriter
from labcore.store.schema.events import Evaluation


def labels(*runs):
    return [group.label for group in group_runs(runs)]


def test_an_interval_worked_by_hand():
    # Differences 1, 2, 3: mean 2, deviation 1, and the tables give t = 4.303 for 2 degrees.
    found = paired_difference({0: 11, 1: 22, 2: 33, 7: 0}, {2: 30, 1: 20, 0: 10, 9: 5})
    assert (found.mean, found.count) == (2, 3)
    assert found.half_width == pytest.approx(4.303 / 3**0.5, abs=1e-3)
    assert not found.excludes_zero


@pytest.mark.parametrize(("count", "level"), [(2, 0.95), (5, 0.95), (30, 0.99)])
def test_paired_intervals_are_scipys(count, level):
    a, b = np.random.default_rng(count).normal([[1], [0]], 1, (2, count))
    found = paired_difference(dict(enumerate(a)), dict(enumerate(b)), level)
    reference = stats.ttest_rel(a, b)
    assert (found.low, found.high) == pytest.approx(tuple(reference.confidence_interval(level)))
    assert found.excludes_zero == (reference.pvalue < 1 - level)


def test_one_value_has_no_interval_and_equal_values_no_spread():
    assert (estimate([3.0]).low, estimate([3.0]).excludes_zero) == (None, False)
    assert (estimate([0.1] * 3).mean, estimate([0.1] * 3).half_width) == (0.1, 0)
    assert paired_difference({0: 1.0}, {1: 1.0}) is None


def test_labels_show_only_what_differs():
    plain, cflat = scored_run(), scored_run(step="cflat")
    smaller = scored_run(step="cflat", keys={"step.rho": 0.1})
    assert labels(plain) == ["ER + SGD"]
    assert labels(plain, cflat) == ["SGD", "C-Flat"]
    assert labels(plain, cflat, smaller) == ["SGD", "C-Flat, ρ 0.2", "C-Flat, ρ 0.1"]
    assert labels(cflat, smaller) == ["ρ 0.2", "ρ 0.1"]
    assert labels(cflat, scored_run(keys={"method.name": "gem"})) == ["ER + C-Flat", "GEM + SGD"]
    adam = scored_run(keys={"optimizer.name": "adam", "optimizer.lr": 0.001})
    assert labels(plain, adam) == ["SGD, lr 0.05", "Adam, lr 0.001"]
    longer = scored_run(keys={"train.first_epochs": 9})
    assert labels(plain, longer) == ["first epochs unset", "first epochs 9"]


def test_watching_does_not_split_a_group_and_a_seed_counts_once():
    watched = {"probe.enabled": False, "train.snapshots": 0, "train.evaluations": 9}
    runs = [scored_run(10, status="paused"), scored_run(70, keys=watched), scored_run(99)]
    (group,) = group_runs([*runs, scored_run(72, seed=1), scored_run(seed=2, status="queued")])
    assert group.by_seed("last_accuracy") == {0: 70, 1: 72}
    assert "counts once: ER + SGD (2 more)" in " ".join(cautions([group]))


def test_changed_data_splits_a_group():
    groups = group_runs([scored_run(), scored_run(seed=1, data_fingerprint="b" * 64)])
    assert [group.label for group in groups] == ["fingerprint aaaaaaaa", "fingerprint bbbbbbbb"]
    assert "A data set changed" in " ".join(cautions(groups))


def test_forks_group_by_where_and_how_they_branched():
    def fork(parent, task, was=0.5):
        place = {"checkpoint": f"task-{task:04}", "task": task, "step": 10, "events_offset": 0}
        made = {"parent": parent.id, "changes": {"optimizer.lr": [was, 0.05]}, **place}
        return scored_run(seed=parent.config["seed"], fork=made)

    first, second = seeds(70, 71, keys={"optimizer.lr": 0.5})
    other = scored_run(keys={"optimizer.lr": 0.9})
    runs = [scored_run(), fork(first, 1), fork(second, 1), fork(first, 0), fork(other, 1, 0.9)]
    assert [(group.label, len(group.runs)) for group in group_runs(runs)] == [
        ("ER + SGD", 1),
        ("fork after task 1 (2)", 2),
        ("fork at the initialisation", 1),
        ("fork after task 1 (4)", 1),
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keys": {"train.batch_size": 32}}, "differ in batch size"),
        ({"keys": {"train.epochs": 2}}, "differ in epochs"),
        ({"keys": {"method.name": "gem", "method.memory": 500}}, "memory 500 (GEM + C-Flat)"),
        ({"keys": {"method.name": "ewc", "method.memory": None}}, "none (EWC + C-Flat)"),
        ({"keys": {"data.name": "mnist"}}, "differ in data"),
        ({"keys": {"model.name": "cnn"}}, "differ in model"),
        ({"keys": {"train.threads": 4}}, "differ in threads"),
        ({"device": "cuda:0 (H100)"}, "devices: H100; cpu"),
        ({"versions": {"torch": "2.12"}}, "torch 2.11, 2.12"),
        ({"seed": 4}, "different seeds"),
        ({"status": "diverged"}, "no run survived: C-Flat (1 diverged of 1)."),
        ({"status": "running"}, "C-Flat (1 interrupted of 1)"),
    ],
)
def test_each_unlike_condition_gets_one_caution(options, words):
    plain = scored_run(versions={"torch": "2.11"})
    assert cautions(group_runs([plain, scored_run(step="cflat")])) == []
    (caution,) = cautions(group_runs([plain, scored_run(step="cflat", **options)]))
    assert words in caution


def test_a_radius_that_no_label_shows_is_a_caution():
    runs = [scored_run(step="sam", keys={"step.rho": 0.05}), scored_run(step="cflat")]
    assert "ρ 0.05 (SAM) / ρ 0.2 (C-Flat)" in cautions(group_runs(runs))[0]


def test_curvature_counts_only_under_the_default_measurement():
    assert COMPARABLE_REQUEST.items() <= HessianRequest().model_dump().items()
    run = scored_run()
    for other in ({"task": 1}, {"samples": 64}, {"split": "test"}, {"engine": "pyhessian"}):
        assert not has_curvature(add_curvature(run, 99.0, **other))
    add_curvature(run, 7.0, converged=False)
    add_curvature(run, 99.0, on_task=1)
    assert (value_of(run, "lambda_max"), value_of(run, "trace", "validation")) == (7, 42)
    assert "did not converge" in curvature_cautions(group_runs([run]))[0]


def test_values_by_split_and_status():
    run = scored_run(70, validation=65.0)
    assert [value_of(run, "last_accuracy", split) for split in ("test", "validation")] == [70, 65]
    assert value_of(run, "gate_rate") == 25
    assert value_of(scored_run(), "last_accuracy", "validation") is None
    assert value_of(scored_run(status="paused"), "last_accuracy") is None


def test_the_winner_is_picked_on_validation_data_alone():
    groups = group_runs(rho_by_lambda())
    for key in ("average_accuracy", "forgetting"):
        assert choose_winner(groups, key).winner.label == "C-Flat, ρ 0.1, λ 0.5"
    unvalidated = group_runs(rho_by_lambda(validated=False))
    assert choose_winner(unvalidated, "average_accuracy").winner is None


def test_a_group_with_a_diverged_seed_cannot_win():
    lucky = [
        scored_run(step="sam", validation=99.0),
        scored_run(step="sam", seed=1, status="diverged"),
    ]
    choice = choose_winner(group_runs([*lucky, *seeds(70, 70, validation=60.0)]), "last_accuracy")
    assert choice.winner.label == "SGD"
    assert choice.text.endswith("Passed over, for a seed with no value or with warnings: SAM.")


def test_a_validation_curve_weights_tasks_by_their_validation_samples():
    tasks = [planned_task(10, 5, validation_size=size) for size in (3, 1)]
    run = scored_run(validation=50.0, tasks=tasks)
    log = EventWriter(run.events_path, run.events_path.stat().st_size)
    scores = accuracies([0, 0]) | {"validation": accuracies([100, 0])}
    log.write(Evaluation(task=2, step=20, gradient_passes=20, **scores))
    log.close()
    assert accuracy_curve(group_runs([run])[0], "validation")[-1].accuracy.mean == 75


def test_the_baseline_is_the_plain_step_and_surfaces_share_a_seed():
    groups = group_runs([*seeds(70, 71, step="cflat"), scored_run(seed=1)])
    assert (baseline_of(groups).label, baseline_of(groups, 1).label) == ("SGD", "C-Flat")
    assert [run.config["seed"] for run in one_seed_each(groups)] == [1, 1]
    with pytest.raises(UserError, match="1 to 2, not 3"):
        baseline_of(groups, 3)


def test_a_group_without_a_surviving_run_is_no_default_baseline():
    lost = seeds(0, 0, status="diverged", keys={"optimizer.lr": 9.0})
    groups = group_runs([*lost, *seeds(70, 71, step="cflat"), *seeds(70, 72)])
    assert (baseline_of(groups), baseline_of(groups, 1)) == (groups[2], groups[0])
    assert baseline_of(groups[:2]) is groups[1]
    assert "biases" not in " ".join(cautions(groups))


def test_seeds_forked_from_one_run_get_a_caution():
    def fork(parent, seed):
        changes = {} if seed == parent.config["seed"] else {"seed": [0, seed]}
        place = {"checkpoint": "task-0001", "task": 1, "step": 10, "events_offset": 0}
        return scored_run(seed=seed, fork={"parent": parent.id, "changes": changes, **place})

    first, second = seeds(70, 71)
    assert cautions(group_runs([fork(first, 0), fork(second, 1)])) == []
    (caution,) = cautions(group_runs([fork(first, 1), fork(first, 2)]))
    assert "forks of one run" in caution
