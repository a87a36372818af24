from labcore.models.backbones.mlp import MLPSettings as MLPSettings  # MOVED  # noqa  # fmt: skip  # isort: skip
