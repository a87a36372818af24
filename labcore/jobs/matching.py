from labcore.jobs.sweeps import matching_runs as matching_runs  # MOVED  # fmt: skip  # isort: skip
