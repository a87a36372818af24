from labcore.figures.export.downloads import Download as Offer  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.figures.export.downloads import find_download as find_offer  # MOVED  # noqa  # fmt: skip  # isort: skip
