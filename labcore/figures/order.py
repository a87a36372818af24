from labcore.figures.export.request import ExportRequest as PrintOrder  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.request import find_records as find_records  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.request import drawable_figures as drawable  # MOVED  # noqa  # fmt: skip  # isort: skip
