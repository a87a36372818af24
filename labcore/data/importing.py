from labcore.data.library.importing import add_dataset as add_dataset  # MOVED  # noqa  # fmt: skip  # isort: skip
