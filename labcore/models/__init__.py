"""Backbones, and the network that puts a head on one."""

from labcore.models.backbones import hub as hub  # MOVED  # noqa  # fmt: skip  # isort: skip
