"""The plain step, which the others refine."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from labcore.registry import register
from labcore.steps.passes import Passes


@dataclass(frozen=True)
class Place:
    """Where in a run a step is."""

    task: int = 1
    step: int = 0
    """The steps of this task that are done."""
    steps: int = 1
    """The task's steps over all its phases, as planned at its start."""
    rate_level: float = 1.0
    """(η − η₋)/(η₊ − η₋) for the phase's learning rates; 1 where they are all the same."""


@register(
    "step",
    "plain",
    label="Plain",
    description="The ordinary gradient, in one pass.",
    order=0,
)
class Step:
    restarted_by: ClassVar[tuple[str, ...]] = ()
    """Keys that the saved state grew from. A fork that changes one starts that state afresh."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def refusal(self, tasks: int, rate_falls: bool) -> str | None:
        """Why this step cannot run an experiment, and what to change."""
        return None

    def expected_passes(self, task: int) -> float:
        """A step's mean cost in plain steps, for the estimate of a run's time."""
        return 1.0

    def begin_task(self) -> None:
        pass

    def uses_hessian(self, place: Place) -> bool:
        """Whether `gradient` may ask for Hessian-vector products."""
        return False

    def gradient(self, passes: Passes, place: Place) -> Tensor:
        """What the optimizer receives."""
        return passes.gradient

    def telemetry(self) -> dict[str, float]:
        """Series to log for the step just taken."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
