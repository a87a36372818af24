"""Figures as files and downloads, and the requests that name them."""

from labcore.figures.export.files import FORMATS as FORMATS  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.files import render as render  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.files import export as export  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.files import unknown_suffix as no_format  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.files import save as save  # MOVED  # noqa  # fmt: skip  # isort: skip
