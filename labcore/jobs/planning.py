from labcore.jobs.runs import plan_all as plan_all  # MOVED  # fmt: skip  # isort: skip

from labcore.jobs.overview import to_train as to_train  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.overview import estimate_seconds as estimate_seconds  # MOVED  # fmt: skip  # isort: skip
