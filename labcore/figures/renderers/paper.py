from labcore.figures.render.paper import to_matplotlib as to_matplotlib  # MOVED  # noqa  # fmt: skip  # isort: skip
