"""Weights from within a task, for the training path: exact, or as a rounded move since its start.

A move takes a byte for each weight. Its error is a share of the move and not of the weight, so a
path of tiny steps is kept as well as any other, which half precision would not do.
"""

import zlib
from collections.abc import Mapping
from contextlib import suppress

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from labcore.models.pretrained_weights import KEY, on_cpu, own_weights, whole_weights
from labcore.models.serialization import Checkpoint
from labcore.out_of_memory import suppress_refusal
from labcore.store.checkpoints import DamagedCheckpoint, task_name
from labcore.store.path_files import PathFile, PathFiles
from labcore.store.run import RunFolder

# Smaller tensors save little, and among them are those that matter most: biases, norms and heads.
FEWEST_ROUNDED = 4096
_LEVELS = 127
_SCALE = ":scale"


class TaskSnapshots:
    """Writes and reads the snapshots within one task."""

    def __init__(self, run: RunFolder, task: int) -> None:
        self.task, self._files = task, PathFiles(run)
        self._start: dict[str, Tensor] = {}
        self._start_sha256 = ""
        with suppress(DamagedCheckpoint):  # then new snapshots are exact, and rounded ones damaged
            start = Checkpoint(run, task_name(task - 1))
            self._start, self._start_sha256 = start.weights, start.header.weights_sha256

    def write(self, step: int, model: nn.Module, exact: bool) -> None:
        spec, own = own_weights(model)
        weights, shared = on_cpu(own), {KEY: spec[KEY]} if KEY in spec else {}
        moves = {} if exact else self._rounded_moves(weights)
        tensors, rounded = weights | moves, bool(moves)
        content = safetensors.torch.save(
            tensors, {"crc32": self._crc32(tensors, rounded), **shared}
        )
        self._files.write(self.task, step, content, rounded)

    def _rounded_moves(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        moves: dict[str, Tensor] = {}
        for name, weight in weights.items():
            start = self._start.get(name)
            is_large = weight.ndim > 1 and weight.numel() >= FEWEST_ROUNDED
            if not is_large or weight.dtype != torch.float32:
                continue
            if start is None or start.shape != weight.shape:  # the network has grown
                continue
            move = weight - start
            scale = move.abs().amax(tuple(range(1, move.ndim)), keepdim=True) / _LEVELS
            if scale.isfinite().all():
                scale.clamp_(min=torch.finfo(scale.dtype).tiny)
                moves |= {name: move.div_(scale).round_().to(torch.int8), name + _SCALE: scale}
        return moves

    def read(self, file: PathFile) -> dict[str, Tensor] | None:
        """The model's `state_dict`, on the CPU. None if the file is damaged."""
        with suppress_refusal(OSError, SafetensorError, KeyError, RuntimeError):
            with safetensors.safe_open(file.path, "pt") as stored:
                names, metadata = stored.keys(), stored.metadata() or {}
                tensors = {name: stored.get_tensor(name) for name in names}
            if metadata.get("crc32") != self._crc32(tensors, file.rounded):
                return None
            for name in [name for name in names if name + _SCALE in tensors]:
                tensors[name] = self._start[name] + tensors[name] * tensors.pop(name + _SCALE)
            return whole_weights(metadata, tensors)
        return None

    def _crc32(self, tensors: Mapping[str, Tensor], rounded: bool) -> str:
        """That of a move also covers its start, so that it is never added to other weights."""
        checksum = zlib.crc32(self._start_sha256.encode() if rounded else b"")
        for name in sorted(tensors):
            content = tensors[name].reshape(-1).view(torch.uint8).numpy().data
            checksum = zlib.crc32(content, zlib.crc32(name.encode(), checksum))
        return f"{checksum:08x}"
