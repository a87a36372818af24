from labcore.analysis.kinds.curvature import HessianRequest as HessianRequest  # MOVED  # fmt: skip  # isort: skip
