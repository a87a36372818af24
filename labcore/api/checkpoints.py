"""The user's saved weights as a run: `labcore.from_checkpoints`."""

import argparse
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from labcore.analysis.tracked.problem import Problem, require_fit, weights_of
from labcore.api.run import Run
from labcore.errors import UserError
from labcore.landscape.problem.copying import copy_with_loss
from labcore.out_of_memory import refusing_out_of_memory
from labcore.training.observer import Observer, Probing

File = str | os.PathLike[str]
_HOLDERS = ("state_dict", "model", "model_state_dict")
_PREFIXES = ("module.", "_orig_mod.", "model.")
# Plain values that scripts save beside the weights: their arguments, and a NumPy score.
_HARMLESS: list[Any] = [argparse.Namespace, np.dtype, np.float64(0).__reduce__()[0]]
_HARMLESS += [type(np.dtype(kind)) for kind in ("float32", "float64", "int64")]


@refusing_out_of_memory("reading the checkpoints")
def from_checkpoints(
    model: nn.Module,
    loss_fn: Any = None,
    checkpoints: File | Sequence[File] = (),
    tasks: Any = None,
    test: Any = None,
    *,
    objective: Any = None,
    name: str | None = None,
    config: Mapping[str, Any] | None = None,
    probe_samples: int = 256,
    probe_points: int = 11,
    keep_samples: bool = True,
) -> Run:
    """Make a run from the weights saved after each task. `model` keeps its own weights.

    With a single task, every checkpoint is measured on it. The other arguments are `track`'s.
    """
    files = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else list(checkpoints)
    given = Problem.of(model, loss_fn, tasks, test, objective)
    if not files:
        raise UserError("checkpoints is empty. Give the file saved after each task, in order.")
    if 1 < len(given.tasks) < len(files):
        raise UserError(
            f"There are {len(files)} checkpoints and {len(given.tasks)} tasks. Give one checkpoint "
            "for each task, and repeat a task's loader where it has several."
        )
    for file in files:  # before a run exists
        _read_weights(file, given.model)
    copy, loss = copy_with_loss(given.model, given.loss)
    trained, tested = (
        (list(each) * len(files))[: len(files)] for each in (given.tasks, given.test)
    )
    problem = replace(given, model=copy, loss=loss, tasks=trained, test=tested)
    probing = Probing(0, probe_samples, probe_points)
    observer = Observer(problem, name, config, probing, keep_samples, untrained=False)
    try:
        observer.writer.note("Each step is a checkpoint, with its loss on that task's samples.")
        for file in files:
            copy.load_state_dict({**copy.state_dict(), **_read_weights(file, copy)})
            observer.log_checkpoint_as_step()
            observer.end_task()
    except BaseException as error:
        observer.close(error)
        raise
    observer.close(None)
    return Run(observer.run, observer.subject)


def _read_weights(file: File, model: nn.Module) -> dict[str, Tensor]:
    """The file's tensors, under the names that `model` gives them."""
    saved = _load(Path(file).expanduser())
    while isinstance(saved, Mapping) and (
        held := [saved[key] for key in _HOLDERS if isinstance(saved.get(key), Mapping)]
    ):
        saved = held[0]
    items = saved.items() if isinstance(saved, Mapping) else ()
    weights = {str(name): value for name, value in items if isinstance(value, Tensor)}
    if not weights:
        found = f"only {', '.join(map(str, saved))[:200]}" if items else type(saved).__name__
        raise UserError(
            f"{file} holds no weights, but {found}. Save model.state_dict(), alone or under the "
            "key 'state_dict' or 'model'."
        )
    own = weights_of(model)
    while not own.keys() & weights.keys() and (
        prefix := next((p for p in _PREFIXES if any(n.startswith(p) for n in weights)), None)
    ):  # what lies beside it, such as a loss's class weights, is no part of the model
        weights = {n.removeprefix(prefix): v for n, v in weights.items() if n.startswith(prefix)}
    require_fit(model, weights, str(file))
    return weights


def _load(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} holds more than tensors and plain values, such as a whole model, or is no "
            "checkpoint. Reading it could run code. Save model.state_dict() instead."
        ) from None
    except Exception as error:  # each reader has errors of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UserError(
            f"{path} cannot be read ({cause}). Give a .safetensors file, or one from torch.save."
        ) from error
