"""What `Hessian` and `loss_surface` return."""

from dataclasses import dataclass

from torch import Tensor

from labcore.figures.plot import Plot
from labcore.figures.plotted_run import numbers


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """The algebraically largest or lowest eigenvalues of a Hessian, and their eigenvectors.

    Attributes:
        values: k eigenvalues, the outermost first, repeated ones with their multiplicity.
        vectors: k × n, orthonormal. The first entry of each that is within a tenth of its
            largest in magnitude is positive, so that pictures repeat.
        residuals: relative, ‖Hv − λv‖ / |λ|, which bounds the relative error of λ. Near zero,
            where that has no meaning, |λ| gives way to ∛ε·‖H‖ (0.005·‖H‖ in float32).
        converged: every residual is within the tolerance, and a search for a missed eigenvalue
            further out has come back empty.
        products: the Hessian-vector products spent.
        adaptive: they are of DHD, for D = diag|θ|.
    """

    values: Tensor
    vectors: Tensor
    residuals: Tensor
    converged: bool
    products: int
    adaptive: bool = False

    def plot(self) -> Plot:
        from labcore.figures.catalogue.eigenvalues import lone_eigenvalues

        values, residuals = self.values.tolist(), self.residuals.tolist()
        return Plot(lone_eigenvalues(values, residuals, self.converged, self.adaptive))


@dataclass(frozen=True)
class Trace:
    """A Hessian's trace: from the closed form (`exact`, `stderr` 0) or estimated."""

    value: float
    stderr: float
    exact: bool
    adaptive: bool = False
    """It is of DHD, for D = diag|θ|."""

    def plot(self) -> Plot:
        from labcore.figures.catalogue.eigenvalues import lone_trace

        return Plot(lone_trace(self.value, self.stderr, self.adaptive))


@dataclass(frozen=True, eq=False)
class Density:
    """Σ weights·f(nodes) estimates the mean of f over a Hessian's eigenvalues.

    Attributes:
        nodes: ascending; float64, on the CPU.
        weights: one for each node, with sum 1.
        iterations: the Lanczos steps of the longest probe. They are fewer than asked for if the
            spectrum was exhausted, or if the basis would have outgrown its memory.
    """

    nodes: Tensor
    weights: Tensor
    iterations: int

    def plot(self, smoothing: float = 0.5) -> Plot:
        """`smoothing` is the width of each node's bell, in percent of the spectrum's range."""
        from labcore.figures.catalogue.spectrum import lone_spectrum

        return Plot(
            lone_spectrum(numbers(self.nodes.tolist()), numbers(self.weights.tolist()), smoothing)
        )

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


@dataclass(frozen=True, eq=False)
class Surface:
    """`losses[i][j]` is the loss at θ + x[i]·u + y[j]·v. All three are float64, on the CPU."""

    x: Tensor
    y: Tensor
    losses: Tensor

    def plot(self, log: bool = False) -> Plot:
        from labcore.figures.catalogue.surface import lone_surface

        x, y, losses = (numbers(each.tolist()) for each in (self.x, self.y, self.losses))
        return Plot(lone_surface(x, y, losses, log))

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()
