"""Metrics that plugins declare, which are computed from a run when they are asked for."""

from numbers import Real

import labcore
from labcore import registry
from labcore.errors import UserError
from labcore.out_of_memory import OutOfMemory, refusing_out_of_memory
from labcore.registry.checks import takes_split
from labcore.store.run import RunFolder


def plugin_metrics() -> dict[str, registry.Declaration]:
    return {entry.name: entry for entry in registry.declared("metric") if not entry.built_in}


def plugin_value(metric: registry.Declaration, run: RunFolder, split: str) -> float | None:
    """One that is not told the split has no value on validation data, which it would not be of."""
    told = [split] if takes_split(metric.target) else []
    if split != "test" and not told:
        return None
    try:
        with refusing_out_of_memory(f"computing the {metric.title} for run {run.id}"):
            value = metric.target(labcore.open_run(run.path), *told)
    except OutOfMemory:
        raise
    except Exception as error:
        raise UserError(
            f"The {metric.title} failed on run {run.id} ({type(error).__name__}: {error}). Mend "
            "it, or have it return None for a run that has no value."
        ) from error
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is not None and not isinstance(value, Real):
        raise UserError(
            f"The {metric.title} gave a {type(value).__name__} for run {run.id}. It must return "
            "one number, or None."
        )
    return None if value is None else float(value)
