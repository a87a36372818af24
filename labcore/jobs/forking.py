from labcore.jobs.forks import ForkPlan as ForkPlan  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.forks import outline_fork as outline_fork  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.forks import plan_fork as plan_fork  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.forks import choose_point as choose_point  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.forks import fork_run as fork_run  # MOVED  # fmt: skip  # isort: skip
