from labcore.sharing.importing import import_archive as import_archive  # MOVED  # fmt: skip  # isort: skip
from labcore.sharing.packing import write_archive as write_archive  # MOVED  # fmt: skip  # isort: skip
