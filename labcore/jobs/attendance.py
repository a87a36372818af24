from labcore.jobs.queue import runs_in_queue as attended_runs  # MOVED  # noqa  # fmt: skip  # isort: skip

ENDED = ("finished", "diverged")  # MOVED: use status.ended
