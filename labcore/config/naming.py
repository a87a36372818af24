"""What a run is called."""

from collections import defaultdict
from collections.abc import Sequence

from labcore.config.dotted import Flat, flatten, setting_words
from labcore.config.experiment import (
    DEFAULT_CHOICES,
    Experiment,
)


def run_names(experiments: Sequence[Experiment]) -> list[str]:
    """Method and step, then whatever else tells the runs of one study apart."""
    flats = [flatten(experiment.to_table()) for experiment in experiments]
    values = defaultdict(set)
    for flat in flats:
        for key, value in flat.items():
            values[_meaning(key, flat)].add(repr(value))
    names = []
    for experiment, flat in zip(experiments, flats, strict=True):
        step = experiment.declaration("step").label
        if experiment.step.name == DEFAULT_CHOICES["step"]:
            own = getattr(experiment.declaration("method").target, "own_optimizer", "")
            step = own or experiment.declaration("optimizer").label
        details = [setting_words(k, flat[k]) for k in flat if len(values[_meaning(k, flat)]) > 1]
        names.append(", ".join([f"{experiment.declaration('method').label} + {step}", *details]))
    return names


def _meaning(key: str, flat: Flat) -> tuple[str, str]:
    """Keys of two methods, or two steps, may share a name and mean different things."""
    table = key.partition(".")[0]
    return key, flat[f"{table}.name"] if table in ("method", "step") else ""
