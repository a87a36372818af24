"""What the sharpness-aware steps share: a radius, its schedule, and the task they start at."""

from typing import Annotated, Self

from pydantic import Field, model_validator
from torch import Tensor

from labcore.registry.settings import Choice, setting
from labcore.steps.passes import Passes
from labcore.steps.plain import Place, Step


class SharpSettings(Choice):
    rho: float = setting(
        0.05,
        "ρ, the radius within which the loss should stay low. Larger is flatter, and on small "
        "networks costs accuracy.",
        ge=0,
        le=10,
        label="Radius ρ",
    )
    rho_min: Annotated[float, Field(ge=0, le=10)] | None = setting(
        None,
        "If set, the radius falls with the learning rate, from ρ to this. It needs a cosine or "
        "milestones schedule.",
        advanced=True,
        label="Final radius ρ₋",
    )
    from_task: int = setting(
        1,
        "The first task to use this step. Earlier ones take plain steps.",
        advanced=True,
        ge=1,
        le=10_000,
    )

    @model_validator(mode="after")
    def _radius_falls(self) -> Self:
        if self.rho_min is not None and self.rho_min > self.rho:
            raise ValueError(
                f"step.rho_min ({self.rho_min}) is where the radius ends, so it must be at most "
                f"step.rho ({self.rho})."
            )
        return self


class SharpStep(Step):
    """Takes `sharp_gradient` where it `fires`, and the plain gradient elsewhere."""

    settings: SharpSettings
    sharp_passes = 4.0
    """What a step that fires costs, in plain steps."""
    expected_share = 1.0

    def __init__(self, settings: SharpSettings) -> None:
        super().__init__(settings)
        self.rho, self.fired = settings.rho, False

    def refusal(self, tasks: int, rate_falls: bool) -> str | None:
        if self.settings.from_task > tasks:
            return (
                f"step.from_task is {self.settings.from_task}, but the last task is {tasks}, so "
                "every step would be a plain one. Lower it."
            )
        if self.settings.rho_min is not None and not rate_falls:
            return (
                "step.rho_min makes the radius follow the learning rate, which never changes "
                'here. Set optimizer.schedule to "cosine", or to "milestones" with a milestone '
                "inside the task, or leave step.rho_min unset."
            )
        return None

    def expected_passes(self, task: int) -> float:
        return 1 + (task >= self.settings.from_task) * self.expected_share * (self.sharp_passes - 1)

    def gradient(self, passes: Passes, place: Place) -> Tensor:
        if (lowest := self.settings.rho_min) is not None:
            self.rho = lowest + (self.settings.rho - lowest) * place.rate_level
        self.fired = self.may_fire(place) and self.fires(passes)
        return self.sharp_gradient(passes) if self.fired else passes.gradient

    def may_fire(self, place: Place) -> bool:
        """What can be said before the first pass. Has no side effects."""
        return place.task >= self.settings.from_task

    def fires(self, passes: Passes) -> bool:
        """The last word, given the first pass."""
        return True

    def sharp_gradient(self, passes: Passes) -> Tensor:
        raise NotImplementedError

    def telemetry(self) -> dict[str, float]:
        return {} if self.settings.rho_min is None else {"rho": self.rho}
