"""Refuses an experiment whose parts are each valid, but cannot train together."""

from labcore.config.experiment import Experiment
from labcore.config.schedules import rate_range
from labcore.data.scenarios import Curriculum
from labcore.errors import UserError
from labcore.training.parts.batching import expected_steps
from labcore.training.parts.step_loss import lacks_part

NEEDS_TWO = "This model's BatchNorm needs two samples"
WITHOUT_BATCHNORM = "choose a model without BatchNorm"


def check_method_and_step(experiment: Experiment, curriculum: Curriculum) -> None:
    method = experiment.declaration("method").target
    rule = experiment.declaration("step").target(experiment.step)
    if refusal := method.refusal(experiment, curriculum):
        raise UserError(refusal)
    if refusal := rule.refusal(len(curriculum.tasks), _rate_falls(experiment, curriculum)):
        raise UserError(refusal)
    for part in rule.needs_parts:
        if part not in method.parts_in(experiment):
            raise lacks_part(experiment, part)
    if rule.weighs_parts and len(method.parts_in(experiment)) < 2:
        raise UserError(
            f"The step '{experiment.step.name}' weighs the parts of a loss against each other, and "
            f"that of '{experiment.method.name}' has only one. Choose a method that replays or "
            "distils, or another step."
        )


def refuse_lone_samples(experiment: Experiment, curriculum: Curriculum) -> None:
    """For a model whose BatchNorm gets one number a channel from each sample."""
    method = experiment.declaration("method")
    # A plugin's method may add old samples to a later task's batches without saying so.
    tasks = curriculum.tasks if method.built_in else curriculum.tasks[:1]
    for number, task in enumerate(tasks, start=1):
        lone = 1 in (experiment.train.batch_size, len(task.train))
        if not (lone and method.target.passes_alone(experiment, number)):
            continue
        if experiment.train.batch_size == 1:
            raise UserError(f"{NEEDS_TWO}. Raise train.batch_size, or {WITHOUT_BATCHNORM}.")
        hints = ["Add samples", "use fewer tasks"]
        hints += ["set data.validation to 0"] * bool(len(task.validation))
        hints += ["lower data.blur"] * curriculum.blurred
        raise UserError(
            f"{NEEDS_TWO}, and task {number} of '{experiment.data.name}' has only one to train "
            f"on. {', '.join(hints)}, or {WITHOUT_BATCHNORM}."
        )


def _rate_falls(experiment: Experiment, curriculum: Curriculum) -> bool:
    """Whether the learning rate changes within any task."""
    train = experiment.train
    for number, task in enumerate(curriculum.tasks, start=1):
        epochs = train.epochs_of(number)
        steps = expected_steps(train, number, len(task.train))
        lowest, highest = rate_range(experiment.optimizer.of_phase(number, {}), steps, epochs)
        if lowest < highest:
            return True
    return False
