from labcore.ui.views.fork_dialog import fork_dialog as fork_dialog  # MOVED  # fmt: skip  # isort: skip
