"""Takes a run from wherever it stands to its next status."""

import platform
import traceback
from contextlib import closing, suppress

import numpy as np
import torch

import labcore
from labcore.config.experiment import Experiment, parse_experiment
from labcore.data.sampling import open_stream
from labcore.data.stream import Stream
from labcore.devices import describe_device, keep_freed_memory, repeatable_kernels, using_threads
from labcore.devices.choice import device_notes, resolve_device
from labcore.devices.fatal_errors import note_error
from labcore.errors import UserError
from labcore.out_of_memory import RAN_OUT, OutOfMemory, is_out_of_memory, refusing_out_of_memory
from labcore.randomness import Purpose, torch_seeded
from labcore.store.files import is_disk_full
from labcore.store.run import OUT_OF_SPACE, RunFolder
from labcore.store.schema.base import FORMAT
from labcore.store.schema.run import Status
from labcore.store.writer import Diverged, RunWriter, Watcher
from labcore.training.advice import RESUME, SMALLER_MODEL, advice_for, divergence_message
from labcore.training.checks import NEEDS_TWO, WITHOUT_BATCHNORM
from labcore.training.loop import Loop, Paused
from labcore.training.plugin_code import record_code, refuse_edits
from labcore.training.resume import discard_later, newest_checkpoint


def train_run(run: RunFolder, watcher: Watcher | None = None) -> None:
    """Train a run that the caller has claimed. `watcher` is shown its progress.

    A UserError before training starts leaves the run as it was. Any later failure becomes the
    run's status.
    """
    experiment = parse_experiment(run.config)
    device = resolve_device(experiment.device)
    try:
        with refusing_out_of_memory("loading the data", f"{RESUME}, or use a smaller data set."):
            stream = open_stream(run, experiment, device)
    except (RuntimeError, OutOfMemory) as error:  # it is the device's first use
        record_failure(run, error)
        return
    refuse_edits(run, experiment)
    try:
        run.set_state(Status.RUNNING)
        keep_freed_memory()
        with (
            using_threads(experiment.train.threads),
            repeatable_kernels(device),
            torch_seeded(experiment.seed, Purpose.DROPOUT, device),
            torch.enable_grad(),
        ):
            _train(run, experiment, stream, watcher)
    except Exception as error:
        record_failure(run, error)
    finally:
        run.clear_pause()


def record_failure(run: RunFolder, error: Exception) -> None:
    note_error(error)
    if is_disk_full(error):
        message = OUT_OF_SPACE
    elif is_out_of_memory(error) and not isinstance(error, OutOfMemory):
        message = f"{RAN_OUT}. {SMALLER_MODEL}"
    elif isinstance(error, UserError):
        message = str(error)
    elif str(error).startswith("Expected more than 1 value per channel"):
        message = (
            f"{NEEDS_TWO}, and the method passed it one. Give each task and each batch two or "
            f"more, or {WITHOUT_BATCHNORM}."
        )
    elif isinstance(error, torch.AcceleratorError):
        cause = str(error).partition("\n")[0]
        message = (
            f"The GPU failed ({cause}; details are in the run's error.txt). Resume the run, in a "
            "notebook after a restart of Python. If it fails again, run 'flatlab doctor'."
        )
    elif isinstance(error, OSError):
        message = f"A file could not be written or read ({error}). Mend that, then resume the run."
    else:
        message = f"{type(error).__name__}: {error} (details are in the run's error.txt)"
    try:
        run.set_state(Status.FAILED, message)
    except OSError as second:  # otherwise the run is left to show as interrupted
        if is_disk_full(second):
            run.mark_out_of_space()
    with suppress(OSError):
        (run.path / "error.txt").write_text("".join(traceback.format_exception(error)), "utf-8")


def versions() -> dict[str, str]:
    return {
        "flatlab": labcore.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }


def _train(run: RunFolder, experiment: Experiment, stream: Stream, watcher: Watcher | None) -> None:
    checkpoint = newest_checkpoint(run)
    notes = record_code(run, experiment, stream, resuming=checkpoint is not None)
    run.update_manifest(
        format=FORMAT,  # an older run goes on in this one
        versions=versions(),
        device=describe_device(stream.device),
        data_fingerprint=stream.dataset.fingerprint,
    )
    notes += discard_later(run, checkpoint) + device_notes(experiment.device)
    offset = checkpoint.header.events_offset if checkpoint else 0
    with closing(RunWriter(run, offset, watcher)) as writer:
        writer.advice = advice_for(experiment)
        try:
            loop = Loop(writer, experiment, stream, checkpoint)
        except Paused:  # while encoding
            writer.finish(Status.PAUSED, checkpoint.header.weights_sha256 if checkpoint else None)
            return
        for text in notes:
            writer.note(text, task=None, step=None)
        try:
            loop.train()
        except Paused:
            writer.finish(Status.PAUSED, loop.weights_sha256())
        except Diverged as diverged:
            writer.finish(Status.DIVERGED, None, divergence_message(experiment, diverged.step))
        else:
            writer.finish(Status.FINISHED, loop.weights_sha256())
