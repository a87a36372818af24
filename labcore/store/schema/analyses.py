"""A stored analysis, and the result of each kind."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from labcore.store.schema.base import Count, Number, Stored, Table, TaskNumber, require_same_length
from labcore.store.schema.representations import ConfusionResult, FeaturesResult, PlasticityResult


def _is_not_negative(error: Number) -> Number:
    if error is not None and error < 0:  # NaN passes, and is stored as null
        raise ValueError("a standard error cannot be negative")
    return error


StandardError = Annotated[Number, AfterValidator(_is_not_negative)]
Numbers = Annotated[list[Number], Field(min_length=1)]
Pair = Annotated[list[Number], Field(min_length=2, max_length=2)]
Axis = Annotated[list[float], Field(min_length=2)]


class MeasuredOn(Stored):
    checkpoint: TaskNumber | None
    """The task after which the weights were saved; None during training."""
    tasks: list[TaskNumber]
    split: str
    samples: Count
    loss: str
    parameters: Count
    batchnorm: str
    text: str
    """All of this in a sentence."""
    checkpoints: list[TaskNumber] = []
    """For a line or plane: those that it passes through."""
    halved_batch: Count | None = None
    epoch: Count | None = None
    """Set if the weights are those after this epoch of the task, and not at its end."""


class Curvature(Stored):
    eigenvalues: Numbers
    residuals: list[Number]
    converged: bool
    trace: Number
    trace_stderr: StandardError
    """0 where the trace is exact."""

    @model_validator(mode="after")
    def _has_each_residual(self) -> Self:
        require_same_length(self.eigenvalues, self.residuals)
        return self


class HessianResult(Curvature):
    fisher_trace: Number
    lowest_eigenvalues: list[Number]
    lowest_residuals: list[Number]
    lowest_converged: bool | None
    engine: str
    seconds: float
    adaptive: bool = False
    """The eigenvalues and the trace are of DHD, for D = diag|θ|, and there is no Fisher trace."""

    @model_validator(mode="after")
    def _has_each_lowest_residual(self) -> Self:
        require_same_length(self.lowest_eigenvalues, self.lowest_residuals)
        return self


class SpectrumResult(Stored):
    nodes: Numbers
    weights: list[Number]
    probes: Count
    iterations: Count
    parameters: Annotated[Count, Field(ge=1)]
    resolution: Number
    negative_mass: Number

    @model_validator(mode="after")
    def _weighs_each_node(self) -> Self:
        require_same_length(self.nodes, self.weights)
        return self


class LayersResult(Stored):
    """The lists have an item for each layer. The last three hold None until it is measured."""

    layers: list[str]
    labels: list[str]
    traces: Numbers
    trace_stderrs: list[StandardError]
    trace: Number
    exact: bool
    eigenvalues: list[Number]
    residuals: list[Number]
    converged: list[bool | None]

    @model_validator(mode="after")
    def _covers_each_layer(self) -> Self:
        require_same_length(self.layers, self.labels, self.traces, self.trace_stderrs)
        require_same_length(self.layers, self.eigenvalues, self.residuals, self.converged)
        return self


class TimedCurvature(Curvature):
    products: Count
    eigenvalue_seconds: float
    trace_seconds: float


class EngineAgreement(Stored):
    eigenvalue_differences: Numbers
    eigenvalues_agree: bool
    trace_difference: Number
    traces_agree: bool


class EnginesResult(Stored):
    lanczos: TimedCurvature
    pyhessian: TimedCurvature | None
    comparison: EngineAgreement | None


class SharpnessResult(Stored):
    """The lists have an item for each radius."""

    rho: Annotated[list[float], Field(min_length=1)]
    r0: list[Number]
    r1: list[Number]
    settled: list[bool]
    rho2_lambda: list[Number]
    lambda_max: Number
    residual: Number
    converged: bool
    loss: Number
    gradient_norm: Number

    @model_validator(mode="after")
    def _covers_each_radius(self) -> Self:
        require_same_length(self.rho, self.r0, self.r1, self.settled, self.rho2_lambda)
        return self


class AdaptiveResult(Stored):
    """Sharpness when each weight moves by a share ρ of its size. The lists go by radius."""

    rho: Annotated[list[float], Field(min_length=1)]
    average: list[Number]
    average_stderr: list[StandardError]
    worst: list[Number]
    settled: list[bool]
    """False where the search for the worst was still gaining when its steps ran out."""
    draws: Count
    """Each is a pair of opposite moves."""
    normalised: bool
    loss: Number
    resolution: Number
    """A rise that is smaller than this may be rounding."""

    @model_validator(mode="after")
    def _covers_each_radius(self) -> Self:
        require_same_length(self.rho, self.average, self.average_stderr, self.worst, self.settled)
        return self


class OverlapResult(Stored):
    """The lists go by task. A table's diagonal compares two disjoint samples of one task."""

    tasks: Annotated[list[TaskNumber], Field(min_length=1)]
    overlaps: list[list[Number]]
    """Of each pair of tasks' sharpest directions, from 0 to 1."""
    random_overlap: float
    gradient_shares: list[list[Number]]
    """`[i][j]` is the share of task j's squared gradient in task i's sharpest directions."""
    cosines: list[list[Number]]
    """Between the tasks' gradients."""
    top: Count
    eigenvalues: list[list[Number]]
    """The `top` largest, and the next."""
    separated: list[bool]
    """False if the next is so close, in either sample, that the directions are ill defined."""
    converged: list[bool]
    backbone: bool

    @model_validator(mode="after")
    def _covers_each_pair(self) -> Self:
        require_same_length(self.tasks, self.eigenvalues, self.separated, self.converged)
        for table in (self.overlaps, self.gradient_shares, self.cosines):
            require_same_length(self.tasks, table, *table)
        return self


class ForgottenTask(Stored):
    """An old task's rise in loss, and what its slope and curvature predict of it."""

    task: TaskNumber
    samples: Count
    rise: Number
    predicted: Number
    poor: bool
    loss_before: Number
    loss_after: Number
    weights_rise: Number
    buffers_rise: Number
    linear: Number
    quadratic: Number
    path_rises: list[Number]
    eigenvalues: list[Number]
    residuals: list[Number]
    converged: bool
    projections: list[Number]
    move_share: Number
    quadratic_share: Number
    bound: Number = None
    """½λmax‖Δ‖², which bounds `quadratic` and not the rise. `ForgettingResult` fills it in."""
    bound_ratio: Number = None
    """The bound over the rise, if the loss rose."""

    def with_bound(self, move_norm: Number) -> Self:
        top, rise = next(iter(self.eigenvalues), None), self.rise or 0
        bound = None if top is None or move_norm is None else top * move_norm * move_norm / 2
        ratio = bound / rise if bound is not None and rise > 0 else None
        return self.replace(bound=bound, bound_ratio=ratio)


class ForgettingResult(Stored):
    from_task: Annotated[TaskNumber, Field(ge=1)]
    to_task: TaskNumber
    move_norm: Number
    parameters: Count
    top: Count
    random_share: float
    buffers_changed: bool
    poor_beyond: float
    fractions: Axis
    tasks: Annotated[list[ForgottenTask], Field(min_length=1)]

    @field_validator("tasks")
    @classmethod
    def _with_bounds(cls, tasks: list[ForgottenTask], info: ValidationInfo) -> list[ForgottenTask]:
        """Derived on reading too, so that records which were stored without them have them."""
        return [task.with_bound(info.data.get("move_norm")) for task in tasks]

    @model_validator(mode="after")
    def _covers_each_fraction(self) -> Self:
        require_same_length(self.fractions, *(task.path_rises for task in self.tasks))
        return self


class Heights(Stored):
    """Over a grid: `[i][j]` is at `x[i]`, `y[j]`."""

    losses: list[list[Number]]
    accuracies: list[list[Number]]

    def require_shape(self, rows: int, columns: int) -> None:
        for grid in (self.losses, self.accuracies):
            if len(grid) != rows or any(len(row) != columns for row in grid):
                raise ValueError("a grid does not fit its axes")


class Grid(Heights):
    x: Axis
    y: Axis

    @model_validator(mode="after")
    def _fits_its_axes(self) -> Self:
        self.require_shape(len(self.x), len(self.y))
        return self


class Slices(Heights):
    """Two rows: along the first axis, and along the second."""

    steps: Axis

    @model_validator(mode="after")
    def _fit_their_steps(self) -> Self:
        self.require_shape(2, len(self.steps))
        return self


class SurfaceResult(Grid):
    plane: Literal["eigen", "random"]
    radius: float
    x_label: str
    y_label: str
    centre_loss: Number
    centre_accuracy: Number
    slopes: Pair
    slices: Slices
    # Of an eigen plane.
    axes: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    eigenvalues: Pair | None = None
    residuals: Pair | None = None
    converged: bool | None = None
    # Of a random plane.
    seed: Count | None = None


class ProjectedPath(Stored):
    """The lists have an item for each point. Those named `plane_` are of its projection."""

    task: list[TaskNumber]
    step: list[Count]
    checkpoint: list[bool]
    x: Axis
    y: list[float]
    distance: list[Number]
    losses: list[Number]
    accuracies: list[Number]
    plane_losses: list[Number]
    plane_accuracies: list[Number]

    @model_validator(mode="after")
    def _covers_each_point(self) -> Self:
        require_same_length(self.x, self.y, self.task, self.step, self.checkpoint, self.distance)
        require_same_length(self.x, self.losses, self.accuracies)
        require_same_length(self.x, self.plane_losses, self.plane_accuracies)
        return self


class PathPlane(Grid):
    path: ProjectedPath
    skipped_snapshots: Count


class TrajectoryResult(PathPlane):
    plane: Literal["trajectory"]
    explained: Pair
    """The share of the path's variance along each axis."""


class TaskHeights(Heights):
    task: TaskNumber
    path_losses: list[Number]
    path_accuracies: list[Number]


class ForgettingMapResult(PathPlane):
    plane: Literal["tasks"]
    through: Annotated[list[TaskNumber], Field(min_length=3, max_length=3)]
    tasks: Annotated[list[TaskHeights], Field(min_length=1)]

    @model_validator(mode="after")
    def _covers_each_task(self) -> Self:
        if not set(self.through) <= set(self.path.task):
            raise ValueError("the path must reach the plane's three checkpoints")
        if not {task.task for task in self.tasks} <= set(self.through) - {0}:
            raise ValueError("each task must be one that ends at a checkpoint of the plane")
        for task in self.tasks:
            task.require_shape(len(self.x), len(self.y))
            require_same_length(self.path.x, task.path_losses, task.path_accuracies)
        return self


class LineCurves(Stored):
    losses: list[Number]
    accuracies: list[Number]
    barrier: Number
    barrier_at: Number
    accuracy_barrier: Number
    accuracy_barrier_at: Number


class TaskCurves(LineCurves):
    task: TaskNumber


class InterpolationResult(LineCurves):
    plane: Literal["line"]
    x: Axis
    tasks: list[TaskCurves]
    from_task: TaskNumber
    from_run: str | None
    to_task: TaskNumber
    length: Number

    @model_validator(mode="after")
    def _covers_each_point(self) -> Self:
        every: list[LineCurves] = [self, *self.tasks]
        for curves in every:
            require_same_length(self.x, curves.losses, curves.accuracies)
        return self


RESULT_TYPES: dict[str, type[Stored]] = {
    "hessian": HessianResult,
    "spectrum": SpectrumResult,
    "layers": LayersResult,
    "engines": EnginesResult,
    "sharpness": SharpnessResult,
    "adaptive": AdaptiveResult,
    "forgetting": ForgettingResult,
    "overlap": OverlapResult,
    "features": FeaturesResult,
    "confusion": ConfusionResult,
    "plasticity": PlasticityResult,
    "surface": SurfaceResult,
    "trajectory": TrajectoryResult,
    "tasks": ForgettingMapResult,
    "interpolation": InterpolationResult,
}
VARIANT_KEYS = ("epoch", "adaptive")
"""A request has these only when they are set, so that results from before them keep their keys."""
R = TypeVar("R", bound=Stored)


class AnalysisRecord(Stored):
    """`analysis/KEY.json`."""

    kind: str
    key: str
    request: Table
    measured_on: MeasuredOn
    result: SerializeAsAny[Stored]
    complete: bool
    time: float

    @field_validator("result", mode="before")
    @classmethod
    def _of_its_kind(cls, result: Any, info: ValidationInfo) -> Stored:
        return RESULT_TYPES.get(info.data.get("kind", ""), Stored).model_validate(result)

    def result_as(self, result_type: type[R]) -> R:
        assert isinstance(self.result, result_type), f"a {self.kind} record"
        return self.result
