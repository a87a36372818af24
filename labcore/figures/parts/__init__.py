"""Pieces that several figures share."""

from labcore.figures.parts.axes import task_axis as task_axis  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.parts.notes import measured_on as measured_on  # MOVED  # noqa  # fmt: skip  # isort: skip
