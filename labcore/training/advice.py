"""The settings that a run's warnings and its message tell the user to change."""

from labcore.config.experiment import Experiment
from labcore.settings import Parameter, parameters
from labcore.store.derived.health import Advice

# For a run that ran out of memory.
RESUME = "Free some of it and resume the run"
SMALLER_MODEL = f"{RESUME}, or train a smaller model."
SMALLER_BATCH = (
    f"{RESUME}, or lower train.batch_size in a new run or in a fork from the start of a task."
)


def advice_for(experiment: Experiment) -> Advice:
    def named(key: str) -> str:
        return f"“{_parameter(experiment, key).label}” ({key})"

    rates = experiment.declaration("method").target.rate_keys
    gate = experiment.declaration("step").target.gate_key
    return Advice(rate=" or ".join(map(named, rates)), gate=gate and named(gate))


def divergence_message(experiment: Experiment, step: int) -> str:
    lower = []
    for key in experiment.declaration("method").target.rate_keys:
        declared = _parameter(experiment, key)
        if rate := getattr(getattr(experiment, key.partition(".")[0]), declared.key):
            lower.append(f"{key} = {min(rate / 10, declared.default):g} (“{declared.label}”)")
    return (
        f"The loss or the weights stopped being finite at step {step}. Try a lower learning "
        f"rate, such as {' or '.join(lower)}."
    )


def _parameter(experiment: Experiment, key: str) -> Parameter:
    table, _, name = key.partition(".")
    settings: type = type(getattr(experiment, table))
    return next(each for each in parameters(settings) if each.key == name)
