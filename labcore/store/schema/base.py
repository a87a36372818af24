"""What all stored records have in common."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from labcore.errors import UserError

FORMAT = 2
"""Of runs and sweeps."""

Table = dict[str, Any]
"""A JSON or TOML table whose keys are declared elsewhere, such as a method's settings."""
Count = Annotated[int, Field(ge=0, le=2**53)]
TaskNumber = Annotated[int, Field(ge=0, le=10_000)]
Percent = Annotated[float, Field(ge=0, le=100)]
Number = float | None
"""A number that is not finite is stored as null, and so comes back as None."""
PluginText = Annotated[str, BeforeValidator(str)]
"""Words that a method gives. A plugin may give a number or any other value instead."""


class Stored(BaseModel):
    """A record in the store. Keys that it does not know are kept, since later releases add some."""

    # Built on first use, so that a command pays only for the records that it reads.
    model_config = ConfigDict(extra="allow", frozen=True, strict=True, defer_build=True)

    def to_table(self) -> Table:
        """As it is stored: without the keys that were never given."""
        return self.model_dump(exclude_unset=True)

    def replace(self, **fields: Any) -> Self:
        return self.model_validate(self.to_table() | fields)


class OtherFormat(UserError):
    pass


def check_format(found: object, subject: str, newest: int = FORMAT) -> None:
    """Refuses all but formats 1 to `newest`. It comes first, since another may have any keys."""
    if found not in range(1, newest + 1):
        known = "format 1" if newest == 1 else f"formats 1 to {newest}"
        raise OtherFormat(
            f"{subject} is in format {found}, and this Flatlab reads {known}. Upgrade Flatlab to "
            "open it."
        )


def require_same_length(*columns: list[Any] | None) -> None:
    """For a record's validator. A column that is None is absent, and passes."""
    if len({len(column) for column in columns if column is not None}) > 1:
        raise ValueError("lists that belong together differ in length")


def cause_of(error: Exception) -> str:
    """Why a file could not be read, as a short clause."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))[:100]
    problem = first["msg"].removeprefix("Value error, ")
    return f"{place}: {problem}" if place else problem
