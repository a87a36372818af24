"""Merging what was learnt on several domains: backbones by task vectors, heads by transport."""

import math

import torch
from torch import Tensor, nn

State = dict[str, Tensor]
_TOLERANCE = 1e-9
_WARM_UP_SWEEPS, _SWEEPS = 100, 1000


def state_of(module: nn.Module) -> State:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def distance(module: nn.Module, origin: State) -> float:
    """The Euclidean distance of the module's parameters from those in `origin`."""
    moves = ((p.detach() - origin[name]).norm().item() for name, p in module.named_parameters())
    return math.hypot(*moves)


def with_task_vector(
    merged: State, origin: State, tuned: nn.Module, weight: float, earlier: float
) -> State:
    """merged + weight·(tuned − origin). The weights of the vectors in `merged` sum to `earlier`.

    Buffers do the same until the weights sum to 1, and from then on are the tuned backbones'
    weighted mean: a variance must not be extrapolated. Counters stay as they are.
    """
    parameters = dict(tuned.named_parameters(remove_duplicate=False))
    result = dict(merged)
    for name, value in tuned.state_dict().items():
        if name in parameters:
            result[name] = merged[name].add(value - origin[name], alpha=weight)
        elif value.is_floating_point():
            moves = max(earlier, 1) * (merged[name] - origin[name]) + weight * (
                value - origin[name]
            )
            result[name] = origin[name] + moves / max(earlier + weight, 1)
    return result


def transport_plan(cost: Tensor, regulariser: float) -> Tensor:
    """The Π of mass 1 and uniform marginals that minimises ⟨Π, cost + regulariser·log Π⟩.

    Sinkhorn's sweeps run on the potentials, since exp(−cost/regulariser) underflows. They crawl
    when the regulariser is small beside the costs, so it starts at their spread and is halved.
    The plan is float64, on the CPU.
    """
    cost = cost.detach().cpu().double()
    spread = (cost.max() - cost.min()).item()
    if not math.isfinite(spread):
        return torch.full_like(cost, math.nan)
    g = cost.new_zeros(cost.shape[1])
    for halvings in range(math.ceil(math.log2(max(spread / regulariser, 1))), 0, -1):
        _, g = _potentials(cost, regulariser * 2**halvings, g, _WARM_UP_SWEEPS)
    f, g = _potentials(cost, regulariser, g, _SWEEPS)
    return _with_exact_marginals(((f[:, None] + g - cost) / regulariser).exp())


def _potentials(cost: Tensor, epsilon: float, g: Tensor, sweeps: int) -> tuple[Tensor, Tensor]:
    """f and g, such that Π_ij = exp((f_i + g_j − cost_ij)/epsilon)."""
    log_rows, log_columns = map(math.log, cost.shape)
    log_kernel, v = -cost / epsilon, g / epsilon
    for _ in range(sweeps):
        u = -log_rows - (log_kernel + v).logsumexp(1)
        before, v = v, -log_columns - (log_kernel + u[:, None]).logsumexp(0)
        if (v - before).abs().max() < _TOLERANCE:
            break
    return epsilon * u, epsilon * v


def _with_exact_marginals(plan: Tensor) -> Tensor:
    """Trims the rows and columns that hold too much, and shares that mass among those short."""
    row, column = (1 / count for count in plan.shape)
    plan = plan * (row / plan.sum(1, keepdim=True)).clamp_max(1)
    plan = plan * (column / plan.sum(0)).clamp_max(1)
    rows_lack, columns_lack = (row - plan.sum(1)).clamp_min(0), (column - plan.sum(0)).clamp_min(0)
    return plan + rows_lack.outer(columns_lack) / rows_lack.sum().clamp_min(1e-16)
