from labcore.data.transforms import augment as augment  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.data.transforms import BRIGHTNESS as BRIGHTNESS  # MOVED  # noqa  # fmt: skip  # isort: skip
