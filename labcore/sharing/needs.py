from labcore.sharing.importing import missing_requirements as missing_here  # MOVED  # noqa  # fmt: skip  # isort: skip
