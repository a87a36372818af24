from labcore.landscape.surface import bowl_radius as bowl_radius  # MOVED  # noqa  # fmt: skip  # isort: skip
