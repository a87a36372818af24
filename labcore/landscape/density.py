from labcore.landscape.solvers.density import mean_density as mean_density  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.solvers.density import negative_mass as negative_mass  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.solvers.density import quadratures as quadratures  # MOVED  # noqa  # fmt: skip  # isort: skip
