"""What can be known of an experiment before it starts: whether it can run, and for how long."""

from dataclasses import dataclass

import numpy as np
import torch

from labcore.config.experiment import Experiment
from labcore.data.dataset import load_dataset
from labcore.data.sampling import BATCH_SIZE
from labcore.data.scenarios import Curriculum, cut
from labcore.data.stream import RESIDENT_BYTES, Stream
from labcore.devices.choice import device_notes, resolve_device
from labcore.durations import duration
from labcore.errors import UserError
from labcore.methods.base import Context, Method
from labcore.methods.parts.encoding import encoded_layers, may_encode, stream_size
from labcore.methods.parts.refusals import empty_network
from labcore.out_of_memory import refusing_out_of_memory
from labcore.training.checks import check_method_and_step, refuse_lone_samples
from labcore.training.parts.batching import expected_steps
from labcore.training.parts.model_cost import SECONDS_PER_PASS, model_cost
from labcore.training.probes import probe_budget
from labcore.training.stability import count_readings, sample_notes, samples_per_task

# The cost model, fitted on one x86 core with AVX2. It is meant to be right within a factor of two.
_GPU_SPEED_UP = 30
_LONG_ON_A_CPU = 1800
_CUDA_CONTEXT_BYTES = 2**30


@dataclass(frozen=True)
class Plan:
    device: str
    parameters: int
    steps: int
    seconds: float
    published: bool
    """Whether a paper has run this method with this step; otherwise it is an extension."""
    notes: list[str]
    saved_epochs: int = 0
    """How many copies of the weights `train.save_epochs` keeps, over all tasks."""
    encoding_seconds: float = 0.0
    """Beside `seconds`, unless the features are cached already."""


@refusing_out_of_memory("checking the experiment")
def plan(experiment: Experiment) -> Plan:
    """Raises a UserError for an experiment that cannot run."""
    device = resolve_device(experiment.device)
    dataset = load_dataset(experiment.data.name)
    curriculum = cut(dataset, experiment.data)
    method = experiment.declaration("method").target
    rule = experiment.declaration("step").target(experiment.step)
    check_method_and_step(experiment, curriculum)
    saved_epochs = _count_saved_epochs(experiment, curriculum)
    encoded = 0
    if may_encode(experiment):
        encoded = encoded_layers(experiment, curriculum, empty_network(experiment, curriculum))
    cost = model_cost(experiment.model, dataset.shape, len(curriculum.class_order), encoded)
    if cost.smallest_batch > 1:
        refuse_lone_samples(experiment, curriculum)
    speed_up = _GPU_SPEED_UP if device.type != "cpu" else experiment.train.threads**0.7

    train, probes = experiment.train, probe_budget(experiment, curriculum, cost)
    steps, passes, work, tested = 0, 0.0, probes.seconds, 0
    asked = experiment.probe.stability_samples if experiment.probe.stability else 0
    each, scored = samples_per_task(asked, len(curriculum.tasks)), 0
    for number, task in enumerate(curriculum.tasks, start=1):
        images = train.epochs_of(number) * len(task.train) * method.work(experiment, number)
        task_steps = expected_steps(train, number, len(task.train)) if images else 0
        steps += task_steps
        passes += task_steps * rule.expected_passes(number)
        tested += len(task.test)
        work += images * rule.expected_passes(number) * cost.gradient
        work += tested * train.evaluations * cost.forward
        if asked:
            scored += min(each, len(task.test))
            work += (scored * count_readings(task_steps) + len(task.train)) * cost.forward
    seconds = work / speed_up + (steps + passes) * SECONDS_PER_PASS
    built_in = experiment.declaration("method").built_in
    published = built_in and experiment.step.name in method.published_steps
    notes = [*device_notes(experiment.device), *curriculum.notes, *probes.notes]
    notes += sample_notes(asked, len(curriculum.tasks))
    if caution := method.setup_caution(experiment, curriculum):
        notes.append(caution)
    encoding = stream_size(curriculum) * cost.encoding / speed_up if encoded else 0.0
    if encoded:
        once = duration(encoding)
        notes.append(
            f"The first run on these images and frozen layers also encodes them, in about {once}."
        )
    if device.type == "cpu" and seconds > _LONG_ON_A_CPU:
        notes.append("This experiment is meant for a GPU, and will run on the CPU.")
    return Plan(
        str(device), cost.parameters, steps, seconds, published, notes, saved_epochs, encoding
    )


def _count_saved_epochs(experiment: Experiment, curriculum: Curriculum) -> int:
    """Refuses an epoch that no task reaches."""
    if not (wanted := set(experiment.train.save_epochs)):
        return 0
    lengths = _epochs_by_task(experiment, curriculum)
    if lengths is None:
        return len(wanted) * len(curriculum.tasks)
    if not (most := max(lengths)):
        raise UserError("This method trains for no epochs. Leave train.save_epochs empty.")
    if max(wanted) > most:
        raise UserError(
            f"train.save_epochs has epoch {max(wanted)}, and no task goes beyond epoch {most}. "
            "Remove it, or raise train.epochs."
        )
    return sum(epoch <= length for epoch in wanted for length in lengths)


def _epochs_by_task(experiment: Experiment, curriculum: Curriculum) -> list[int] | None:
    """Through all of a task's phases. None for a method that cannot be made without weights."""
    kind, tasks = experiment.declaration("method").target, range(1, len(curriculum.tasks) + 1)
    if kind.phases is Method.phases and kind.epochs is Method.epochs:
        return list(map(experiment.train.epochs_of, tasks))
    random = np.random.default_rng(0)
    try:
        stream = Stream(experiment.data, torch.device("meta"))
        context = Context(experiment, stream, random, random, note=lambda text: None)
        with torch.random.fork_rng(devices=[]):
            method = kind(experiment.method, context, empty_network(experiment, curriculum))
        return [sum(phase.epochs for phase in method.phases(task)) for task in tasks]
    except Exception:  # if the method is at fault, training says so
        return None


def gpu_bytes(experiment: Experiment) -> int:
    """The memory that a run's process is expected to take on a GPU, at most."""
    dataset = load_dataset(experiment.data.name)
    curriculum = cut(dataset, experiment.data)
    cost = model_cost(experiment.model, dataset.shape, len(curriculum.class_order))
    method, last = experiment.declaration("method").target, len(curriculum.tasks)
    samples = max(experiment.train.batch_size, BATCH_SIZE) * max(method.work(experiment, last), 1)
    gradients = 4 * cost.parameters * method.stored_gradients(experiment, last)
    data = sum(min(split.x.nbytes, RESIDENT_BYTES) for split in (dataset.train, dataset.test))
    return _CUDA_CONTEXT_BYTES + data + gradients + int(cost.probe_bytes(samples))
