from labcore.jobs.runs import new_runs as new_runs  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.runs import train_here as train_here  # MOVED  # fmt: skip  # isort: skip
