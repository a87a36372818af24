from labcore.landscape.surface import CachedPlane as Survey  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.surface import nested_axes as nested_axes  # MOVED  # noqa  # fmt: skip  # isort: skip
