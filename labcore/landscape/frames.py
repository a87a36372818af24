from labcore.landscape.planes.directions import Frame as Frame  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.planes.directions import plane_through as plane_through  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.landscape.planes.directions import principal_plane as principal_plane  # MOVED  # noqa  # fmt: skip  # isort: skip
