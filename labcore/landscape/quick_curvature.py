"""A probe's curvature: top eigenpairs and trace for a small, bounded number of products.

Unlike `Hessian.top`, this makes no search for a missed eigenvalue, which would double the cost.
A model with a wide first layer is first `Narrowed` to the span of the probe's few samples.
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from labcore.landscape.operators.exact_trace import NoClosedForm
from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.checks import agree
from labcore.landscape.problem.copying import copy_model
from labcore.landscape.problem.isolation import RandomVectors, forked_rng, measuring
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.results import Eigenpairs, Trace
from labcore.landscape.solvers.lanczos import largest_eigenpairs
from labcore.landscape.solvers.trace import exact_traces, hutchinson_traces
from labcore.out_of_memory import suppress_refusal

# Of the relative residual. An eigenvalue's error is about its square, far below sampling noise.
TOLERANCE = 1e-2
TRACE_PRODUCTS = 10
# The closed form takes a backward pass for each output; beyond this the estimate is cheaper.
_MAX_EXACT_OUTPUTS = 20
Batches = list[tuple[Tensor, Tensor]]


def most_products(k: int) -> int:
    return 20 + 4 * k


def quick_curvature(
    snapshot: Snapshot, k: int, seed: int, start: Tensor | None = None
) -> tuple[Eigenpairs, Trace]:
    """The top `k` eigenpairs and the trace. `start` is a guess, such as the last vectors' sum."""
    k, random = min(k, snapshot.size), RandomVectors("quick curvature", seed)
    with snapshot.measuring():
        operator = HessianOperator(snapshot)
        pairs, converged = largest_eigenpairs(
            operator,
            k,
            tolerance=TOLERANCE,
            max_products=most_products(k),
            random=random,
            start=start,
            search=False,
        )
        top = pairs.result(converged, operator.products, snapshot.dtype)
        try:
            trace, _ = exact_traces(operator, _MAX_EXACT_OUTPUTS)
        except NoClosedForm:
            trace, _ = hutchinson_traces(
                operator, max_samples=TRACE_PRODUCTS, relative_error=0.0, seed=seed
            )
        return top, trace


class Narrowed:
    """A smaller `model` and `batches` with the same curvature. The given ones stay as they are.

    A first linear layer meets only the span of the n inputs. With Q an orthonormal basis that
    covers it, Wx = (WQ)(Qᵀx), and the loss is constant in every other direction of W. So a model
    with the weight WQ on the inputs Qᵀx has the same Hessian, less rows and columns of zeros.

    `layers` is the part of the model that alone reads its input, and holds its first parameters.
    Where nothing can be saved, or the outputs would differ, the problem stays as it is.
    """

    def __init__(self, model: nn.Module, layers: nn.Sequential | None, batches: Batches) -> None:
        self.model, self.batches = model, batches
        self._basis: Tensor | None = None
        if layers is None or (linear := leading_linear(layers)) is None:
            return
        sizes = [len(x) for x, _ in batches]
        if not _may_narrow(model, linear.weight, sum(sizes)):
            return
        weight = linear.weight
        with measuring(weight.device), torch.no_grad():
            inputs = torch.cat([x.flatten(1) for x, _ in batches]).to(weight)
            basis, coordinates = (part.to(weight) for part in torch.linalg.qr(inputs.T.cpu()))
            narrow = nn.Parameter(weight @ basis)
            copy = copy_model(model, {id(weight): narrow}).eval()
            rows = coordinates.T.contiguous().split(sizes)
            if not _same_outputs(copy, narrow, weight, basis, batches[0][0], rows[0]):
                return
        self.model = copy
        self.batches = [(x, y) for x, (_, y) in zip(rows, batches, strict=True)]
        self._basis, self._outputs = basis, len(weight)

    def narrow(self, vector: Tensor) -> Tensor:
        """The part of a vector of the whole model that the narrowed one can express."""
        return vector if self._basis is None else self._change_basis(vector, self._basis)

    def widen(self, vector: Tensor) -> Tensor:
        return vector if self._basis is None else self._change_basis(vector, self._basis.T)

    def _change_basis(self, vector: Tensor, matrix: Tensor) -> Tensor:
        size = self._outputs * len(matrix)
        weight = vector[:size].reshape(self._outputs, -1) @ matrix
        return torch.cat([weight.flatten(), vector[size:]])


def _same_outputs(
    copy: nn.Module, narrow: Tensor, weight: Tensor, basis: Tensor, x: Tensor, rows: Tensor
) -> bool:
    """Whether the narrowed copy gives what the whole layer does, at a weight displaced any way."""
    name = next(name for name, parameter in copy.named_parameters() if parameter is narrow)
    moved = weight + weight.roll(1) / 10
    with suppress_refusal(RuntimeError):
        with forked_rng(weight.device, 0):
            expected = functional_call(copy, {name: moved}, x.to(weight, copy=True))
        with forked_rng(weight.device, 0):
            found = functional_call(copy, {name: moved @ basis}, rows.clone())
        return agree(found, expected, weight.dtype)
    return False  # something else reads the input


def leading_linear(layers: nn.Sequential) -> nn.Linear | None:
    """The trainable layer in `Flatten, Linear, …`, if nothing can come between or share it."""
    if type(layers).forward is not nn.Sequential.forward or len(layers) < 2:
        return None
    flatten, linear = layers[0], layers[1]
    if type(flatten) is not nn.Flatten or type(linear) is not nn.Linear:
        return None
    hooked = any(m._forward_hooks or m._forward_pre_hooks for m in (layers, flatten, linear))
    uses = sum(p is linear.weight for _, p in layers.named_parameters(remove_duplicate=False))
    whole = (flatten.start_dim, flatten.end_dim) == (1, -1)
    return linear if whole and not hooked and uses == 1 and linear.weight.requires_grad else None


def _may_narrow(model: nn.Module, weight: Tensor, samples: int) -> bool:
    every = [p for _, p in model.named_parameters(remove_duplicate=False) if p.requires_grad]
    first_and_once = every[0] is weight and not any(p is weight for p in every[1:])
    precise = weight.dtype in (torch.float32, torch.float64)
    return samples < weight.shape[1] and first_and_once and precise and not model._forward_pre_hooks
