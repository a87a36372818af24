from labcore.landscape.problem.interruptions import cancellable as on_pulse  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.problem.interruptions import check_cancelled as pulse  # MOVED  # noqa  # fmt: skip  # isort: skip
