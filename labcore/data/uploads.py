from labcore.data.library.importing import saved_uploads as laid_out  # MOVED  # noqa  # fmt: skip  # isort: skip
