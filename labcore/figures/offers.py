"""Files on offer for download, each under a token that cannot be guessed."""

import secrets
from collections.abc import Callable
from weakref import WeakValueDictionary


class Offer:
    """Stands for as long as something, such as a browser's session, holds it."""

    def __init__(self, make: Callable[[], bytes], file_name: str) -> None:
        self.make = make
        self.file_name = file_name
        self.token = secrets.token_urlsafe(16)
        _standing[self.token] = self


_standing: WeakValueDictionary[str, Offer] = WeakValueDictionary()


def find_offer(token: str) -> Offer | None:
    return _standing.get(token)
