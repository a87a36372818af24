"""The curvature of any model's loss."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import Any, Literal, TypeVar

from torch import Tensor, nn

from labcore.errors import UserError, unknown
from labcore.landscape.operators.exact_trace import NoClosedForm
from labcore.landscape.operators.fisher import fisher_trace
from labcore.landscape.operators.hessian_operator import HessianOperator, NegatedHessian
from labcore.landscape.problem.checks import eigenpair_count, positive_number, whole_number
from labcore.landscape.problem.interruptions import halving
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.objective import as_loss
from labcore.landscape.problem.snapshot import LayerSnapshot, LossFunction, Snapshot
from labcore.landscape.results import Density, Eigenpairs, Trace
from labcore.landscape.solvers.density import mean_density, quadratures
from labcore.landscape.solvers.lanczos import largest_eigenpairs
from labcore.landscape.solvers.trace import (
    MAX_SAMPLES,
    RELATIVE_ERROR,
    Traces,
    exact_traces,
    hutchinson_traces,
)

T = TypeVar("T")
_TRACE_METHODS = ("auto", "exact", "stochastic")
# Beyond this, a backward pass for each output costs more than the stochastic estimate.
_MAX_EXACT_OUTPUTS = 256


class Hessian:
    """The Hessian of the mean loss over `batches`, in the parameters that require gradients.

    `batches` is any iterable, read once. A batch's mean loss is `loss_fn(model(x), y)`, for (x, y),
    (x, y, task) or a dict with labels; or else `objective(model, batch)`, for a batch of any kind.
    Batches count by their samples, or by what a cross-entropy with class weights or ignored targets
    divides by. The model is copied now and measured in evaluation mode, in at least float32; the
    original and the global random state are left as they were. Vectors follow
    `parameters_to_vector`. The same `seed` gives the same answers. If the device runs out of
    memory, the batches are halved, with a warning.
    """

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFunction | None = None,
        batches: Iterable[Any] = (),
        *,
        objective: Callable[[Any, Any], Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        self._snapshot = Snapshot(model, as_loss(loss_fn, objective), batches)
        self._seed = int(seed)

    def top(
        self,
        k: int = 2,
        *,
        tolerance: float = 1e-3,
        max_products: int | None = None,
        start: Tensor | Sequence[Tensor] | None = None,
        layer: str | None = None,
        adaptive: bool = False,
    ) -> Eigenpairs:
        """The `k` algebraically largest eigenvalues, with multiplicity, and their vectors.

        Args:
            tolerance: the relative residual ‖Hv − λv‖ / |λ| to reach, which bounds the relative
                error of each value. `residuals` in the result are relative too.
            max_products: the most Hessian-vector products to spend, by default 500 + 20k. If
                they run out, the best pairs so far come back with `converged` false.
            start: an earlier result's `vectors`. Good ones save products; stale ones do no harm.
            layer: a key of `layer_traces()`, for that layer's diagonal block alone. Vectors then
                have an entry for each of the layer's own parameters.
            adaptive: those of DHD, for D = diag|θ|, which rescaling a ReLU network's layers does
                not change. A vector v then stands for the move Dv of the weights.
        """
        return self._within_memory(
            self._eigenpairs, HessianOperator, k, tolerance, max_products, start, layer, adaptive
        )

    def lowest(
        self,
        k: int = 1,
        *,
        tolerance: float = 1e-3,
        max_products: int | None = None,
        start: Tensor | Sequence[Tensor] | None = None,
        layer: str | None = None,
        adaptive: bool = False,
    ) -> Eigenpairs:
        """Like `top`, from the other end: the most negative eigenvalue first.

        This end is crowded and needs many more products, so look at `converged`. Converged or
        not, each value is an upper bound of the eigenvalue of its rank.
        """
        pairs = self._within_memory(
            self._eigenpairs, NegatedHessian, k, tolerance, max_products, start, layer, adaptive
        )
        return replace(pairs, values=0 - pairs.values)  # a plain minus would give −0

    def trace(
        self,
        *,
        method: Literal["auto", "exact", "stochastic"] = "auto",
        max_samples: int = MAX_SAMPLES,
        relative_error: float = RELATIVE_ERROR,
        adaptive: bool = False,
    ) -> Trace:
        """The sum of all eigenvalues: exact where that can be proven, else Hutchinson's estimate.

        The closed form needs every trainable parameter to be used once, by a Linear, Conv2d or
        BatchNorm layer; only piecewise-linear operations (ReLU, pooling, sums) after them; and a
        model and a loss that treat samples independently. It takes a backward pass per output.

        Args:
            method: "auto" takes the closed form where it applies, unless the loss curves in more
                than 256 outputs. "exact" has no such limit, and raises where it does not apply.
                "stochastic" always estimates.
            max_samples: the most Hessian-vector products for an estimate.
            relative_error: an estimate stops early once `stderr` is this share of `value`.
            adaptive: the trace of DHD, for D = diag|θ|. It is exact wherever that of H is.
        """
        total, _ = self._within_memory(self._traces, method, max_samples, relative_error, adaptive)
        return replace(total, adaptive=adaptive)

    def layer_traces(
        self,
        *,
        method: Literal["auto", "exact", "stochastic"] = "auto",
        max_samples: int = MAX_SAMPLES,
        relative_error: float = RELATIVE_ERROR,
        adaptive: bool = False,
    ) -> dict[str, Trace]:
        """Each layer's share of `trace` with the same arguments, for the same cost.

        A layer is a module that holds trainable parameters, named as in `named_modules`.
        `relative_error` is that of the total, so a small layer's may be much larger.
        """
        _, parts = self._within_memory(self._traces, method, max_samples, relative_error, adaptive)
        return {name: replace(part, adaptive=adaptive) for name, part in parts.items()}

    def fisher_trace(self) -> float:
        """The empirical Fisher trace: the mean squared norm of one sample's gradient.

        The loss must be a plain mean over samples. The result is exact.
        """
        with self._snapshot.measuring():
            return self._within_memory(fisher_trace, self._snapshot)

    def density(self, *, probes: int = 8, iterations: int = 64) -> Density:
        """The distribution of all eigenvalues, by stochastic Lanczos quadrature.

        Args:
            probes: random starting vectors. More of them lessen the noise in the weights.
            iterations: Hessian-vector products for each probe. More of them resolve finer detail.
        """
        probes = whole_number("probes", probes, 1)
        iterations = whole_number("iterations", iterations, 2)
        problem = self._snapshot, probes, iterations, self._seed
        return self._within_memory(lambda: mean_density(list(quadratures(*problem))))

    def _within_memory(self, work: Callable[..., T], *arguments: Any) -> T:
        return halving(lambda: work(*arguments), self._snapshot.halve)

    def _eigenpairs(
        self,
        kind: type[HessianOperator],
        k: int,
        tolerance: float,
        max_products: int | None,
        start: Tensor | Sequence[Tensor] | None,
        layer: str | None,
        adaptive: bool,
    ) -> Eigenpairs:
        snapshot = self._snapshot if layer is None else LayerSnapshot(self._snapshot, layer)
        k = eigenpair_count(k, snapshot.size)
        tolerance = positive_number("tolerance", tolerance)
        budget = 500 + 20 * k if max_products is None else max_products
        budget = whole_number("max_products", budget, k)
        with snapshot.measuring():
            guess = None if start is None else snapshot.as_rows(start, "start").sum(0)
            # The search must not reuse the random vectors from which the guesses once grew.
            fingerprint = None if guess is None else float(guess.abs().sum())
            random = RandomVectors("lanczos", self._seed, fingerprint)
            operator = kind(snapshot, adaptive=adaptive)
            pairs, converged = largest_eigenpairs(
                operator, k, tolerance=tolerance, max_products=budget, random=random, start=guess
            )
            found = pairs.result(converged, operator.products, snapshot.model_dtype)
        return replace(found, adaptive=adaptive)

    def _traces(
        self, method: str, max_samples: int, relative_error: float, adaptive: bool
    ) -> Traces:
        if method not in _TRACE_METHODS:
            raise unknown("trace method", method, _TRACE_METHODS)
        max_samples = whole_number("max_samples", max_samples, 2)
        relative_error = positive_number("relative_error", relative_error)
        with self._snapshot.measuring():
            operator = HessianOperator(self._snapshot, adaptive=adaptive)
            if method != "stochastic":
                try:
                    return exact_traces(operator, inf if method == "exact" else _MAX_EXACT_OUTPUTS)
                except NoClosedForm as reason:
                    if method == "exact":
                        hint = "Use method='auto' for an estimate."
                        raise UserError(f"No exact trace: {reason}. {hint}") from None
            return hutchinson_traces(
                operator, max_samples=max_samples, relative_error=relative_error, seed=self._seed
            )
