"""What the user may choose about an import."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from labcore.errors import UserError


@dataclass(frozen=True)
class ImportOptions:
    """Each is a flag of `flatlab data add`. A column is given by its name or its number from 1."""

    label: str | None = None
    size: int | None = None
    drop: Sequence[str] = ()
    one_hot: Sequence[str] = ()
    drop_incomplete: bool = False
    image_column: str | None = None
    sheet: str | None = None
    ignore: Sequence[str] = ()
    """Files and folders to leave out, by name, path or pattern."""

    def given(self) -> dict[str, Any]:
        """The options that were chosen, as a manifest records them."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if value
        }

    def refuse(self, *names: str, because: str) -> None:
        """Refuses options that would do nothing to this data."""
        for name in names:
            if name in self.given():
                flag = "--" + name.replace("_", "-")
                raise UserError(f"{flag} does not apply, because {because}. Leave it out.")


NO_OPTIONS = ImportOptions()
FOR_TABLES = ("drop", "one_hot", "drop_incomplete", "image_column", "sheet")
