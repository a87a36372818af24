from labcore.training.parts.retention import thin_old_tasks as thin_old_tasks  # MOVED  # fmt: skip  # isort: skip
