from labcore.landscape.quick_curvature import Narrowed as Narrowed  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.quick_curvature import leading_linear as leading_linear  # MOVED  # noqa  # fmt: skip  # isort: skip
