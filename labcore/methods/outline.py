"""What a method may inspect of its network before a run starts."""

import torch

from labcore.config.experiment import Experiment
from labcore.data.dataset import load_dataset
from labcore.data.scenarios import Curriculum
from labcore.models.network import Network, build, make_spec


def outline(experiment: Experiment, curriculum: Curriculum) -> Network:
    """The experiment's network, without any weights."""
    shape = load_dataset(experiment.data.name).shape
    spec = make_spec(experiment.model, shape, len(curriculum.class_order))
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return build(spec)
