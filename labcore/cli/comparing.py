from labcore.cli.comparisons import compare as compare  # MOVED  # fmt: skip  # isort: skip
