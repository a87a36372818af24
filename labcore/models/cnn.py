from labcore.models.backbones.cnn import CNNSettings as CNNSettings  # MOVED  # noqa  # fmt: skip  # isort: skip
