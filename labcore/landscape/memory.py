from labcore.landscape.problem.interruptions import caller_halves as caller_halves  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.problem.interruptions import halved as halved  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.problem.interruptions import halving_note as halving_note  # MOVED  # noqa  # fmt: skip  # isort: skip
