"""The loss and accuracy on a plane through a checkpoint."""

from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from labcore.analysis.eigenpairs import top_eigenpairs
from labcore.analysis.subject import PointRequest, Results, Subject
from labcore.errors import UserError
from labcore.landscape.directions import filter_normalised
from labcore.landscape.plane import Plane
from labcore.landscape.radius import bowl_radius
from labcore.landscape.refinement import Survey, nested_axes
from labcore.landscape.surface import MAX_POINTS, grid_axis, subdivided_axis
from labcore.registry import register
from labcore.settings import setting

_SLICE_STEPS_PER_CELL = 4
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class SurfaceRequest(PointRequest):
    plane: Literal["eigen", "random"] = setting(
        "eigen",
        "eigen: along two eigenvectors of the Hessian, by default the directions in which the "
        "loss curves most. random: along two random directions, scaled to the size of the "
        "weights filter by filter, which shows how the loss looks in a typical direction.",
    )
    radius: Literal["auto"] | Annotated[float, Field(gt=0, le=1e6)] = setting(
        "auto",
        "How far the surface reaches from the checkpoint along each axis. auto picks a round "
        "distance at which the loss has clearly risen.",
    )
    points: int = setting(
        21, "Grid points along each axis.", ge=2, le=MAX_POINTS, label="Grid points"
    )
    axes: list[Annotated[int, Field(ge=1, le=50)]] = setting(
        [1, 2],
        "For the eigen plane: the ranks of its two eigenvectors. 1 is the sharpest direction.",
        label="Eigenvectors",
        advanced=True,
        min_length=2,
        max_length=2,
    )
    seed: int = setting(
        0,
        "For the random plane: another seed gives other directions.",
        label="Seed of the directions",
        advanced=True,
        ge=0,
        le=2**32 - 1,
    )

    @model_validator(mode="after")
    def _span_a_plane(self) -> Self:
        if self.axes[0] == self.axes[1]:
            raise ValueError(f"axes must be two different ranks, such as [1, 2], not {self.axes}.")
        return self


@register(
    "analysis",
    "surface",
    label="Loss surface",
    description="The loss and accuracy on a plane through the checkpoint.",
    settings=SurfaceRequest,
    order=10,
)
def surface(subject: Subject, request: SurfaceRequest) -> Results:
    directions, about = (_eigen if request.plane == "eigen" else _random)(subject, request)
    loss = subject.sample.loss

    def count_right(logits: Tensor, labels: Tensor) -> Tensor:
        return (loss.restrict(logits, labels).argmax(dim=1) == labels).sum()

    plane = Plane(subject.model, loss, subject.sample.batches, directions)
    survey = Survey(plane, count_right)
    radius = request.radius
    if radius == "auto":
        radius = bowl_radius(lambda points: survey.at(points)[0])
    centre_loss, centre_accuracy = survey.at([(0.0, 0.0)]).flatten().tolist()
    about |= {
        "plane": request.plane,
        "radius": radius,
        "centre_loss": centre_loss,
        "centre_accuracy": centre_accuracy,
        "slopes": plane.slopes().tolist(),
    }
    for stage in nested_axes(grid_axis(radius, request.points)):
        axis, complete = stage.tolist(), len(stage) == request.points
        losses, accuracies = survey.grid(axis, axis).tolist()
        finer = subdivided_axis(radius, _SLICE_STEPS_PER_CELL * (request.points - 1))
        slices = _slices(survey, finer.tolist() if complete else axis)
        grid = {"x": axis, "y": axis, "losses": losses, "accuracies": accuracies}
        yield {**about, **grid, "slices": slices}, complete


def _slices(survey: Survey, steps: list[float]) -> dict[str, Any]:
    along = (survey.grid(steps, [0.0]).flatten(1), survey.grid([0.0], steps).flatten(1))
    losses, accuracies = torch.stack(along, dim=1).tolist()
    return {"steps": steps, "losses": losses, "accuracies": accuracies}


def _eigen(subject: Subject, request: SurfaceRequest) -> tuple[Tensor, dict[str, Any]]:
    size = subject.measured_on["parameters"]
    if max(request.axes) > size:
        raise UserError(f"axes must be at most {size}, the model's trainable parameters.")
    top, rows = top_eigenpairs(subject, max(request.axes)), [rank - 1 for rank in request.axes]
    x_label, y_label = (f"along v{str(rank).translate(_SUBSCRIPTS)}" for rank in request.axes)
    return top.vectors[rows], {
        "x_label": x_label,
        "y_label": y_label,
        "axes": request.axes,
        "eigenvalues": top.values[rows].tolist(),
        "residuals": top.residuals[rows].tolist(),
        "converged": bool(top.converged),
    }


def _random(subject: Subject, request: SurfaceRequest) -> tuple[Tensor, dict[str, Any]]:
    about = {"x_label": "along random d₁", "y_label": "along random d₂", "seed": request.seed}
    return filter_normalised(subject.model, request.seed), about
