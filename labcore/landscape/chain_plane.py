from labcore.landscape.fast_relu.evaluator import ChainPlane as ChainPlane  # MOVED  # noqa  # fmt: skip  # isort: skip
