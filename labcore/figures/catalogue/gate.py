from labcore.figures.catalogue.per_step import gate as gate  # MOVED  # fmt: skip  # isort: skip
