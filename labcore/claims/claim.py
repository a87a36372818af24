"""What a paper claims, and how it is checked: the folders of `assets/claims`."""

from functools import cache
from math import inf
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from labcore.comparison.metrics import METRICS
from labcore.config.toml import read_toml
from labcore.errors import UserError
from labcore.paths import ASSETS

Scale = Literal["quick", "paper"]
SCALES: tuple[Scale, ...] = get_args(Scale)
Arms = dict[str, dict[str, Any]]
"""Each arm's name, and the dotted keys that pick its runs out of the sweep."""


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Measure(_Table):
    """A number with an interval over seeds. As a control, it is shown and decides nothing."""

    name: str
    kind: Literal["difference", "ratio", "level", "slope"]
    metric: str
    arm: str
    against: str | None = None
    per: str | None = None
    """A slope is the metric's change with each doubling of this one, over a seed's runs."""
    holding: tuple[str, ...] = ()
    """Further predictors in a slope's regression."""
    scales: tuple[Scale, ...] = SCALES

    @model_validator(mode="after")
    def _is_measurable(self) -> Self:
        for key in (self.metric, *self.predictors):
            if key not in METRICS:
                raise ValueError(f"'{key}' is none of the metrics {', '.join(METRICS)}")
        if (self.kind in ("level", "slope")) != (self.against is None):
            raise ValueError("a difference or ratio needs 'against', and other kinds take none")
        if (self.per is None) if self.kind == "slope" else self.predictors:
            raise ValueError("a slope needs 'per', and other kinds take neither it nor 'holding'")
        return self

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*filter(None, [self.per]), *self.holding)

    @property
    def arms(self) -> tuple[str, ...]:
        return (self.arm,) if self.against is None else (self.arm, self.against)


class Check(Measure):
    """Claims that the measure lies strictly between `above` and `below`."""

    above: float = -inf
    below: float = inf
    why: str

    @model_validator(mode="after")
    def _claims_something(self) -> Self:
        if not self.above < self.below or (self.above, self.below) == (-inf, inf):
            raise ValueError("a check needs 'above', 'below', or both with 'above' the smaller")
        return self


class Setting(_Table):
    protocol: str
    needs: str = ""
    """Besides the data."""
    arms: Arms = {}


class Claim(_Table):
    folder: Path
    number: int
    title: str
    statement: str
    source: str
    place: str
    reported: str
    caveat: str = ""
    arms: Arms = {}
    quick: Setting
    paper: Setting
    checks: tuple[Check, ...]
    controls: tuple[Measure, ...] = ()

    @model_validator(mode="after")
    def _names_its_arms(self) -> Self:
        for scale in SCALES:
            if not any(scale in check.scales for check in self.checks):
                raise ValueError(f"it has no check at {scale} scale")
            for arm in (arm for measure in self.measures(scale) for arm in measure.arms):
                if arm not in self.arms_at(scale):
                    raise ValueError(f"the arm '{arm}' is in neither [arms] nor [{scale}.arms]")
        return self

    def setting(self, scale: Scale) -> Setting:
        return self.quick if scale == "quick" else self.paper

    def arms_at(self, scale: Scale) -> Arms:
        return self.arms | self.setting(scale).arms

    def measures(self, scale: Scale) -> list[Measure]:
        return [each for each in (*self.checks, *self.controls) if scale in each.scales]

    def sweep_file(self, scale: Scale) -> Path:
        return self.folder / f"{scale}.toml"


def read_claim(folder: Path) -> Claim:
    """The folder's name starts with the claim's number, as in `3-sam`."""
    path = folder / "claim.toml"
    placed = {"folder": folder, "number": folder.name.partition("-")[0]}
    try:
        return Claim.model_validate(read_toml(path) | placed)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the claim"
        raise UserError(f"{path} is not a valid claim. Correct {key}: {first['msg']}.") from None


@cache
def claims() -> dict[int, Claim]:
    found = (read_claim(path.parent) for path in (ASSETS / "claims").glob("*/claim.toml"))
    return {claim.number: claim for claim in sorted(found, key=lambda claim: claim.number)}


def claim_numbered(number: int) -> Claim:
    if number not in claims():
        raise UserError(f"There is no claim {number}. Choose from 1 to {len(claims())}.")
    return claims()[number]
