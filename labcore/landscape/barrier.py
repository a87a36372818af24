from labcore.landscape.planes.task_scores import barrier as barrier  # MOVED  # noqa  # fmt: skip  # isort: skip
