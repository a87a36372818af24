from labcore.landscape.planes.plane import points_at_once as points_at_once  # MOVED  # noqa  # fmt: skip  # isort: skip
