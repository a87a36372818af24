from labcore.figures.catalogue.per_step import gate as gate  # MOVED  # noqa  # fmt: skip  # isort: skip
