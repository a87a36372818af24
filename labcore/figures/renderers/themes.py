from labcore.figures.render.screen import FONT as FONT  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.render.screen import TEMPLATES as TEMPLATES  # MOVED  # noqa  # fmt: skip  # isort: skip
