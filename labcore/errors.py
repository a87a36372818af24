"""The error for mistakes that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input. The message names the cause and what to do, and needs no traceback."""


def unknown(what: str, name: object, known: Iterable[str], prefix: str = "") -> UserError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = list(known)
    listed = ", ".join(prefix + candidate for candidate in names) or "none"
    hint = suggestion(name, names, prefix)
    return UserError(f"Unknown {what} '{prefix}{name}'.{hint} Known: {listed}.")


def suggestion(name: object, known: Iterable[str], prefix: str = "") -> str:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean '{prefix}{by_lower_case[nearest[0]]}'?" if nearest else ""
