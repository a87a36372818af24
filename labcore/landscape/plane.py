from labcore.landscape.planes.plane import Plane as Plane  # MOVED  # noqa  # fmt: skip  # isort: skip
