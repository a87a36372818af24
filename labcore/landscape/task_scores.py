from labcore.landscape.planes.task_scores import Scores as Scores  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.planes.task_scores import TaskScorer as TaskScorer  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.planes.task_scores import as_point as as_point  # MOVED  # noqa  # fmt: skip  # isort: skip
