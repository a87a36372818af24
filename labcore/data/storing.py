from labcore.data.library.storing import store_dataset as store_dataset  # MOVED  # noqa  # fmt: skip  # isort: skip
