"""The Hessian's trace in closed form.

H = JᵀΛJ + Σ (∂loss/∂z)·∇²z, for outputs z with Jacobian J and the loss's Hessian Λ in them. Where z
is piecewise linear in each single parameter, the second term has a zero diagonal. Where samples
are independent, Λ has a block Σ_c λ_c q_c q_cᵀ for each, and

    tr H = Σ_samples Σ_c λ_c ‖Jᵀq_c‖²,

which takes one backward pass for each c. Every condition is checked, on every batch: those on the
loss by `output_curvature`, and those on the model by `RecordedPass`. The trace of DHD, for
D = diag|θ|, has ‖DJᵀq_c‖² in the same sum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node

from labcore.landscape.problem.batches import WeightedBatch
from labcore.landscape.problem.checks import agree, require_finite
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.nested import map_tensors
from labcore.landscape.problem.snapshot import Snapshot
from labcore.models.layer_calls import LayerCall, LayerRecorder
from labcore.out_of_memory import suppress_refusal


class NoClosedForm(Exception):
    """A closed form does not apply to this problem. The message says why."""


def traces_by_layer(
    snapshot: Snapshot,
    batch: WeightedBatch,
    random: RandomVectors,
    max_outputs: float,
    adaptive: bool = False,
) -> Tensor:
    """Each parameter's share of one batch's trace. Raises `NoClosedForm` without a proof."""
    recorded = RecordedPass(snapshot, batch, piecewise_linear=True)
    values, directions = output_curvature(snapshot, recorded.outputs, batch, random, max_outputs)
    recorded.require_independent_samples(random)
    totals = {id(parameter): values.new_zeros(()) for parameter in snapshot.parameters}
    for value, direction in zip(values, directions, strict=True):
        for parameter, squares in recorded.squared_gradient_norms(direction, adaptive):
            totals[id(parameter)] += value @ squares
    return torch.stack(list(totals.values()))


def output_curvature(
    snapshot: Snapshot,
    outputs: Tensor,
    batch: WeightedBatch,
    random: RandomVectors,
    max_outputs: float,
) -> tuple[Tensor, Tensor]:
    """Each sample's Hessian of the loss in the model's outputs, found and checked numerically.

    Gives the eigenvalues (rank × samples) and the eigenvectors (rank × the outputs' shape).
    Raises `NoClosedForm` if the loss ties samples together, or curves in too many outputs.
    """
    loss = _in_best_precision(snapshot, outputs, batch)

    def product(rows: Tensor) -> Tensor:
        return loss.hessian_times(rows.reshape(outputs.shape)).reshape(rows.shape)

    probe = random.normal(loss.slope.reshape(len(outputs), -1))
    response = product(probe)
    require_finite(response, "loss's second derivative")
    curved = response.ne(0).any(0).nonzero().flatten().tolist()
    if len(curved) > max_outputs:
        raise NoClosedForm(f"the loss curves in more than {max_outputs} outputs")
    if not curved:
        return outputs.new_zeros(0, len(outputs)), outputs.new_zeros(0, *outputs.shape)

    # If samples are independent, one product gives a column of every sample's Hessian at once.
    columns = []
    for output in curved:
        unit = torch.zeros_like(probe)
        unit[:, output] = 1
        columns.append(product(unit)[:, curved])
    blocks = torch.stack(columns, dim=2)
    if not agree((blocks @ probe[:, curved, None])[..., 0], response[:, curved], snapshot.dtype):
        raise NoClosedForm("the loss is not a sum over samples")

    values, vectors = torch.linalg.eigh(blocks.cpu().double())
    order = values.abs().argsort(dim=1, descending=True)
    values, vectors = values.gather(1, order), vectors.take_along_dim(order[:, None], dim=2)
    # Each direction costs a backward pass; a softmax or a mask leaves some at rounding level.
    mass = values.abs().sum(0)
    rank = int((mass > torch.finfo(blocks.dtype).eps * len(curved) * mass[0]).sum())
    directions = outputs.new_zeros(rank, *probe.shape)
    directions[:, :, curved] = vectors[:, :, :rank].permute(2, 0, 1).to(outputs)
    return values[:, :rank].T.to(outputs), directions.reshape(rank, *outputs.shape)


class OutputLoss:
    """A batch's loss as a function of the outputs alone, with its first two derivatives.

    Raises `NoClosedForm` if the loss ignores the outputs, or reads parameters besides them.
    """

    def __init__(
        self, snapshot: Snapshot, outputs: Tensor, batch: WeightedBatch, weight: float = 1.0
    ) -> None:
        self._outputs = outputs.detach().requires_grad_()
        loss = snapshot.loss(self._outputs.clone(), batch)
        require_finite(loss, "loss")
        if not loss.requires_grad:
            raise NoClosedForm("the loss does not depend on the outputs")
        sources = [self._outputs, *snapshot.parameters]
        self.slope, *direct = torch.autograd.grad(
            weight * loss, sources, create_graph=True, allow_unused=True
        )
        if self.slope is None or any(gradient is not None for gradient in direct):
            raise NoClosedForm("the loss reads parameters other than through the outputs")

    def hessian_times(self, change: Tensor) -> Tensor:
        if not self.slope.requires_grad:
            return torch.zeros_like(change)
        along = (self.slope * change).sum()
        (product,) = torch.autograd.grad(
            along, self._outputs, retain_graph=True, materialize_grads=True
        )
        return product


def _in_best_precision(snapshot: Snapshot, outputs: Tensor, batch: WeightedBatch) -> OutputLoss:
    # A confident softmax cancels badly in float32. But a loss may hold float32 tensors of its own.
    if outputs.dtype != torch.float64 and outputs.device.type != "mps":
        with suppress_refusal(RuntimeError):
            y = map_tensors(lambda t: t.double() if t.is_floating_point() else t, batch.y)
            return OutputLoss(snapshot, outputs.double(), replace(batch, data=(batch.x, y)))
    return OutputLoss(snapshot, outputs, batch)


class RecordedPass:
    """A batch's forward pass, with the layer calls that hold its parameters.

    Raises `NoClosedForm` unless the autograd graph proves that each parameter enters once, through
    a known layer, and, if asked, that everything from there to the outputs is `piecewise_linear`.
    """

    def __init__(self, snapshot: Snapshot, batch: WeightedBatch, piecewise_linear: bool) -> None:
        calls: list[LayerCall] = []
        with LayerRecorder(calls.append):
            outputs = snapshot.outputs(batch)
        if not isinstance(outputs, Tensor) or outputs.dim() == 0:
            raise NoClosedForm("the model does not return one tensor with a row for each sample")
        self.outputs = outputs
        self._layers = _layers_behind(outputs, calls, snapshot.parameters, piecewise_linear)

    def squared_gradient_norms(
        self, direction: Tensor, adaptive: bool = False
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter with each sample's ‖gradient‖² of direction·outputs."""
        for layer, delta in zip(self._layers, self._pull_back(direction), strict=True):
            yield from layer.squared_gradient_norms(delta, adaptive)

    def require_independent_samples(self, random: RandomVectors) -> None:
        """Checks that scaling a sample's direction scales its row in each layer, and no other."""
        outputs = self.outputs
        if any(len(layer.output) != len(outputs) for layer in self._layers):
            raise NoClosedForm("a layer does not have one row for each sample")
        direction, scales = random.normal(outputs), random.normal(outputs.new_empty(len(outputs)))

        def scaled(rows: Tensor) -> Tensor:
            return rows * scales.reshape(-1, *[1] * (rows.dim() - 1))

        plain = self._pull_back(direction)
        for found, delta in zip(self._pull_back(scaled(direction)), plain, strict=True):
            if not agree(found, scaled(delta), outputs.dtype):
                raise NoClosedForm("the model mixes the samples of a batch")

    def _pull_back(self, direction: Tensor) -> tuple[Tensor, ...]:
        """The gradient of direction·outputs at each layer's output."""
        ends = [layer.output for layer in self._layers]
        return torch.autograd.grad((self.outputs * direction).sum(), ends, retain_graph=True)


def _layers_behind(
    outputs: Tensor, recorded: list[LayerCall], parameters: Sequence[Tensor], piecewise_linear: bool
) -> list[LayerCall]:
    calls = {call.output.grad_fn: call for call in recorded if call.has_gradient_norms()}
    if outputs.grad_fn is None:
        raise NoClosedForm("the outputs do not come from a layer")
    unclaimed = {id(parameter) for parameter in parameters}
    layers = []
    seen: set[Node] = set()
    pending: list[Node | None] = [outputs.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node in calls:
            trained = list(calls[node].trained())
            for tensor in trained:
                if id(tensor) not in unclaimed:
                    raise NoClosedForm("a layer's weights are shared, or computed from others")
                unclaimed.remove(id(tensor))
            if trained:
                if calls[node].input_overwritten():
                    raise NoClosedForm("a layer's input is overwritten afterwards")
                layers.append(calls[node])
            pending.append(calls[node].input_node)
        else:
            if piecewise_linear or hasattr(node, "variable"):  # a parameter's own node
                _require_piecewise_linear(node)
            pending.extend(source for source, _ in node.next_functions)
    return layers


# Piecewise linear in all their inputs together.
_OPERATIONS = {
    *("Relu", "LeakyRelu", "Threshold", "Hardtanh", "Abs", "Clamp", "ClampMin", "ClampMax"),
    *("MaxPool2DWithIndices", "AdaptiveMaxPool2D", "Max", "Amax", "Maximum", "Minimum"),
    *("AvgPool2D", "AdaptiveAvgPool2D", "Mean", "Sum", "Add", "Sub", "Rsub", "Neg"),
    *("View", "UnsafeView", "ReshapeAlias", "AsStrided", "Alias", "Clone", "ToCopy", "Expand"),
    *("Squeeze", "Unsqueeze", "Permute", "Transpose", "T", "Flip", "Cat", "Stack"),
    *("Slice", "Select", "Split", "SplitWithSizes", "Index", "IndexSelect", "Gather"),
    *("MaskedFill", "Where", "ConstantPadNd", "ReflectionPad2D", "ReplicationPad2D"),
}


def _require_piecewise_linear(node: Node) -> None:
    operation = type(node).__name__.partition("Backward")[0]
    varying = [source is not None for source, _ in node.next_functions]
    if isinstance(node, BackwardCFunction):
        raise NoClosedForm(f"{operation} is a custom autograd function")
    if operation == "AccumulateGrad":
        raise NoClosedForm("a parameter is used outside Linear, Conv2d and BatchNorm layers")
    by_a_constant = (operation == "Mul" and sum(varying) == 1) or (
        operation == "Div" and not any(varying[1:])
    )
    if operation not in _OPERATIONS and not by_a_constant:
        raise NoClosedForm(f"the operation {operation} is not known to be piecewise linear")
