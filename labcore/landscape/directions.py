from labcore.landscape.planes.directions import filter_normalised as filter_normalised  # MOVED  # noqa  # fmt: skip  # isort: skip
