from labcore.data.readers.raw import RawSplit as Part  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.data.readers.raw import RawDataset as Source  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.data.readers.raw import Progress as Progress  # MOVED  # noqa  # fmt: skip  # isort: skip
