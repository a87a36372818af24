"""How big a model is, and how long one sample takes in it on one core."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from labcore import registry
from labcore.errors import UserError
from labcore.landscape.quick_curvature import leading_linear
from labcore.models.network import Spec, build, make_spec
from labcore.settings import Choice

MOST_PARAMETERS = 500_000_000
# Smaller models are really run, which is quicker than importing torch's shape-only kernels.
_MOST_PARAMETERS_TO_RUN = 15_000_000

# Fitted on one x86 core with AVX2, and meant to be right within a factor of two.
MULTIPLY_ADDS_PER_SECOND = 2.2e10
_ACTIVATIONS_PER_SECOND = 6e8
_FORWARDS_PER_BACKWARD = 1.6
_FORWARDS_PER_PROBE = 70
_FROZEN_FORWARDS_PER_PROBE = 4
_SECONDS_PER_PROBE = 0.02
_SECONDS_PER_POINT = 1e-4
_PROBE_SECONDS_PER_PARAMETER = 2.5e-7
SECONDS_PER_PASS = 5e-4
# The memory model is meant to err on the high side. It has not been measured on a GPU.
_COPIES_OF_WEIGHTS = 64  # mostly a probe's Lanczos vectors
_COPIES_OF_ACTIVATIONS = 4  # for a pass that is differentiated twice


@dataclass(frozen=True)
class ModelCost:
    parameters: int
    smallest_batch: int
    # Seconds for each sample.
    forward: float
    gradient: float
    probe: float
    trainable: int
    first_layer: tuple[int, int]
    """The outputs and inputs of a linear layer that a probe can narrow, or zeros."""
    activations: int
    """The numbers that a forward pass makes for each sample."""
    encoding: float = 0.0
    """Seconds for each sample in the layers that are computed once, which the rest leave out."""

    def probe_seconds(self, samples: int) -> float:
        """Of one probe."""
        outputs, inputs = self.first_layer
        dropped = outputs * max(inputs - samples, 0)
        # The layer's products with the basis, and the QR factorisation that finds the basis.
        narrowing = inputs * (4 * outputs + 8 * samples) if dropped else 0
        change = (narrowing - _FORWARDS_PER_PROBE * dropped) / MULTIPLY_ADDS_PER_SECOND
        vectors = (self.trainable - dropped) * _PROBE_SECONDS_PER_PARAMETER
        return _SECONDS_PER_PROBE + vectors + samples * (self.probe + change)

    def probe_bytes(self, samples: float) -> float:
        activations = self.activations * samples * _COPIES_OF_ACTIVATIONS
        return 4 * (self.parameters * _COPIES_OF_WEIGHTS + activations)

    def point_seconds(self, samples: int) -> float:
        """Of one point of a probe's surface, where a first linear layer is computed only once."""
        outputs, inputs = self.first_layer
        forward = self.forward - outputs * inputs / MULTIPLY_ADDS_PER_SECOND
        moved = self.trainable - outputs * inputs
        return _SECONDS_PER_POINT + moved / _ACTIVATIONS_PER_SECOND + samples * forward


def model_cost(
    model: Choice, input_shape: tuple[int, ...], classes: int, encoded_layers: int = 0
) -> ModelCost:
    """Raises a UserError for a model that is too big, or that cannot take these inputs."""
    return spec_cost(make_spec(model, input_shape, classes), encoded_layers)


def spec_cost(spec: Spec, encoded_layers: int = 0) -> ModelCost:
    code = registry.get("model", spec["model"]["name"]).present_code()
    return _cost(json.dumps(spec), encoded_layers, code)


@lru_cache(maxsize=32)
def _cost(spec_json: str, encoded_layers: int, code: str) -> ModelCost:
    """`code` tells a plugin's model from what it was before an edit."""
    spec = json.loads(spec_json)
    with torch.random.fork_rng(devices=[]):
        with torch.device("meta"):
            outline = build(spec)
        parameters = sum(parameter.numel() for parameter in outline.parameters())
        if parameters > MOST_PARAMETERS:
            raise UserError(
                f"This model has {parameters:,} parameters; the limit is {MOST_PARAMETERS:,}. "
                "Make its layers narrower."
            )
        device = "meta" if parameters > _MOST_PARAMETERS_TO_RUN else "cpu"
        once, work = _count(spec, encoded_layers, device)
    forward, first = work.trained + work.frozen, leading_linear(outline.backbone)
    return ModelCost(
        parameters,
        work.smallest_batch,
        forward,
        gradient=forward + _FORWARDS_PER_BACKWARD * work.trained,
        probe=_FORWARDS_PER_PROBE * work.trained + _FROZEN_FORWARDS_PER_PROBE * work.frozen,
        trainable=sum(p.numel() for p in outline.parameters() if p.requires_grad),
        first_layer=(0, 0) if first is None else (first.out_features, first.in_features),
        activations=work.activations + once.activations,
        encoding=once.frozen,
    )


def _count(spec: Spec, encoded_layers: int, device: str) -> "tuple[_Work, _Work]":
    with torch.device(device):
        model, sample = build(spec).eval(), torch.zeros(1, *spec["input_shape"])
        try:
            with _Work() as once:
                sample = model.backbone[:encoded_layers](sample) if encoded_layers else sample
            with torch.enable_grad(), _Work() as work:
                model(sample)
        except (RuntimeError, ValueError) as error:
            if device == "meta":  # a plugin's model may read values, which these tensors lack
                return _count(spec, encoded_layers, "cpu")
            shape = "×".join(map(str, spec["input_shape"]))
            raise UserError(
                f"The model '{spec['model']['name']}' fails on inputs of shape {shape} ({error}). "
                "Mend it, or choose another model."
            ) from error
    return once, work


class _Work(TorchFunctionMode):
    """Adds up the seconds of the calls made while it is entered, by whether gradients flow."""

    def __init__(self) -> None:
        super().__init__()
        self.trained = self.frozen = 0.0
        self.smallest_batch, self.activations = 1, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is F.batch_norm and output.requires_grad and output.shape[2:].numel() == 1:
            self.smallest_batch = 2  # one number a channel has no variance
        if isinstance(output, Tensor):
            seconds = output.numel() * _terms(func, args) / MULTIPLY_ADDS_PER_SECOND
            made = 0 if output._is_view() else output.numel()
            seconds += made / _ACTIVATIONS_PER_SECOND
            self.activations += made
            if output.requires_grad:
                self.trained += seconds
            else:
                self.frozen += seconds
        return output


def _terms(func: Any, args: Any) -> int:
    """The multiply-adds behind each number that the call gives."""
    if len(args) < 2:
        return 0
    if func in (F.linear, F.conv2d):
        return args[1].shape[1:].numel()
    if func in (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm):
        return args[0].shape[-1]
    if func is F.scaled_dot_product_attention:
        return 2 * args[1].shape[-2]
    return 0
