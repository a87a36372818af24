from labcore.landscape.solvers.pyhessian_engine import pyhessian_top as pyhessian_top  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.solvers.pyhessian_engine import pyhessian_trace as pyhessian_trace  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.solvers.pyhessian_engine import TOLERANCE as TOLERANCE  # MOVED  # noqa  # fmt: skip  # isort: skip
