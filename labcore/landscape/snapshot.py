from labcore.landscape.problem.snapshot import Snapshot as Snapshot  # MOVED  # noqa  # fmt: skip  # isort: skip
