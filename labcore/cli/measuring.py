from labcore.cli.analyses import PLANES as PLANES  # MOVED  # fmt: skip  # isort: skip
