from labcore.figures.print_style import COLUMN_INCHES as COLUMN_INCHES  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.print_style import PrintStyle as PrintStyle  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.print_style import DEFAULT_STYLE as DEFAULT_STYLE  # MOVED  # noqa  # fmt: skip  # isort: skip
