"""Data sets and the task streams cut from them."""

from labcore.data.readers import limits as limits  # MOVED  # noqa  # fmt: skip  # isort: skip
