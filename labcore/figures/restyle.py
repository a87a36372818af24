from labcore.figures.print_style import replaceable_texts as wording  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.print_style import parse_labels as parse_labels  # MOVED  # noqa  # fmt: skip  # isort: skip
