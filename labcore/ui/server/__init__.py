"""The web server around the pages: starting it, who may reach it, and its own routes."""

from labcore.ui.server.launch import serve as serve  # MOVED  # fmt: skip  # isort: skip
