from labcore.landscape.operators.hessian_operator import HessianOperator as HessianOperator  # MOVED  # noqa  # fmt: skip  # isort: skip
