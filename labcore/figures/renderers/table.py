from labcore.figures.export.table import to_csv as to_csv  # MOVED  # noqa  # fmt: skip  # isort: skip
