from labcore.steps.base import StepPosition as Place  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.steps.base import Step as Step  # MOVED  # noqa  # fmt: skip  # isort: skip
