from labcore.figures.render.geometry import bar_places as bar_places  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.render.screen_layout import lay_out as lay_out  # MOVED  # noqa  # fmt: skip  # isort: skip
