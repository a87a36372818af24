"""Files that a browser may download, each under a token that cannot be guessed."""

import secrets
from collections.abc import Callable
from weakref import WeakValueDictionary


class Download:
    """A file made when it is fetched. It lasts while something, such as a session, holds it."""

    def __init__(self, make: Callable[[], bytes], file_name: str) -> None:
        self.make = make
        self.file_name = file_name
        self.token = secrets.token_urlsafe(16)
        _available[self.token] = self


_available: WeakValueDictionary[str, Download] = WeakValueDictionary()


def find_download(token: str) -> Download | None:
    return _available.get(token)
