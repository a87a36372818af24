"""Reasons that several methods give for refusing an experiment, and what they inspect for them."""

import torch

from labcore.config.experiment import Experiment
from labcore.data.dataset import load_dataset
from labcore.data.scenarios import Curriculum
from labcore.models.network import Network, build, make_spec


def too_small(memory: int, shares: int, each: str = "class") -> str | None:
    """The refusal of a memory in equal shares that would leave a share empty."""
    if memory >= shares:
        return None
    return f"method.memory must be at least {shares}, one sample for each {each}, not {memory}."


def needs_new_classes(experiment: Experiment, curriculum: Curriculum) -> str | None:
    """The refusal of a method that weighs new classes against old."""
    if not curriculum.shares_classes:
        return None
    return (
        f"{experiment.method.name} weighs new classes against old, and in the "
        f"{experiment.data.scenario} scenario every task has the same classes. Set data.scenario "
        "to class or task, or method.name to replay or icarl."
    )


def empty_network(experiment: Experiment, curriculum: Curriculum) -> Network:
    """The experiment's network, whose parameters have shapes but no values."""
    shape = load_dataset(experiment.data.name).shape
    spec = make_spec(experiment.model, shape, len(curriculum.class_order))
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return build(spec)
