from labcore.comparison.sweep_axes import pick_winner as pick_winner  # MOVED  # noqa  # fmt: skip  # isort: skip
