from labcore.figures.render.screen import to_plotly as to_plotly  # MOVED  # noqa  # fmt: skip  # isort: skip
