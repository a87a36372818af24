"""BatchNorm cannot train on one sample. What would pass it one is refused, and nothing else."""

import numpy as np
import pytest
import tiny

import labcore
from labcore import registry
from labcore.data.dataset import Split, make_dataset
from labcore.jobs.runs import new_run, train_here
from labcore.registry import register
from labcore.training.estimate import plan
from labcore.training.parts.batching import batches

KEYS = {"data.name": "lone", "data.tasks": "all", "model.batchnorm": True, "train.epochs": 1}
FIRST, LATER = {"data.class_order": [0, 1]}, {"data.class_order": [1, 0]}
BATCH_OF_ONE = {"data.class_order": [1, 2], "train.batch_size": 1}
CHOICES = [
    *({"method.name": n} for n in registry.names("method") if n not in tiny.ON_FROZEN_BACKBONES),
    {"method.name": "simplecil"},
    {"method.name": "mer", "method.replay_batch": 2},
    {"method.name": "dark-replay", "method.beta": 0},
    {"method.name": "dark-replay", "method.beta": 0, "method.alpha": 0},
]


@register("dataset", "lone", label="Lone", description="Classes of one, four and two samples.")
def lone():
    labels = np.repeat([0, 1, 2], [1, 4, 2])
    split = Split(np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32), labels)
    return make_dataset(["a", "b", "c"], split, split)


def fails_in_training(*overrides):
    learner = tiny.learner(*overrides)
    method, size = learner.method, learner.method.context.experiment.train.batch_size
    try:
        for task in (1, 2):
            learner.begin_task(task)
            for phase in method.phases(task)[:1]:
                learner.enter_phase(phase)
                for epoch, ids in batches(phase, size, 0, (task, 0), 0):
                    learner.step(ids, epoch, 0.01)
                learner.leave_phase()
            method.end_task()
    except ValueError as error:
        assert "more than 1 value per channel" in str(error)
        return True
    return False


@pytest.mark.parametrize("choice", CHOICES, ids=lambda keys: "-".join(map(str, keys.values())))
def test_exactly_what_would_fail_is_refused(choice):
    for case in (FIRST, LATER, BATCH_OF_ONE):
        refusal = ""
        try:
            plan(tiny.experiment(KEYS, choice, case))
        except labcore.UserError as error:
            refusal = str(error)
        if not refusal or "BatchNorm needs two" in refusal:
            assert bool(refusal) == fails_in_training(KEYS, choice, case), case


def test_the_refusal_names_the_task_and_the_split_that_emptied_it():
    keys = KEYS | {"method.name": "finetune", "data.class_order": [1, 2], "data.validation": 0.5}
    with pytest.raises(labcore.UserError, match=r"task 2 of 'lone' has only one.*data\.validation"):
        labcore.train(tiny.BASE, keys)
    assert labcore.runs().empty


def test_a_lone_sample_that_the_check_cannot_foresee_is_named():
    run = new_run(tiny.experiment(KEYS, FIRST), "unchecked")
    train_here(run)
    assert run.state().message.startswith("This model's BatchNorm needs two samples")
