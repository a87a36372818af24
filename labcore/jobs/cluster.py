from labcore.jobs.dask import CONNECT_SECONDS as CONNECT_SECONDS  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.dask import _SAME_EVERYWHERE as _SAME_EVERYWHERE  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.dask import connected as connected  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.dask import count_workers as count_workers  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.dask import cluster_executor as cluster_executor  # MOVED  # fmt: skip  # isort: skip
from labcore.jobs.dask import problem_of as problem_of  # MOVED  # fmt: skip  # isort: skip
