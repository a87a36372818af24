from labcore.ui.widgets.figures import figure_card as figure_card  # MOVED  # fmt: skip  # isort: skip
