from labcore.figures.render.screen import themed_json as themed_json  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.render.screen import plotly_script as plotly_script  # MOVED  # noqa  # fmt: skip  # isort: skip
