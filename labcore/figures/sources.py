from labcore.figures.plotted_run import plotted_runs as read_sources  # MOVED  # noqa  # fmt: skip  # isort: skip
