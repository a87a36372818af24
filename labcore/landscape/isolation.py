from labcore.landscape.problem.isolation import measuring as measuring  # MOVED  # noqa  # fmt: skip  # isort: skip
