from labcore.data.transforms import send as send  # MOVED  # noqa  # fmt: skip  # isort: skip
