from labcore.figures.plotted_run import PlottedRun as PlottedRun  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.plotted_run import plotted_runs as plotted_runs  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.plotted_run import numbers as numbers  # MOVED  # noqa  # fmt: skip  # isort: skip

from labcore.figures.recipe import Draw as Draw  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.recipe import Recipe as Recipe  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.recipe import of_training as of_training  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.recipe import of_analysis as of_analysis  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.recipe import of_groups as of_groups  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.plotted_run import plotted_runs as read_sources  # MOVED  # noqa  # fmt: skip  # isort: skip
