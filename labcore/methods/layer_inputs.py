from labcore.methods.parts.layer_inputs import NUMBERS_AT_ONCE as NUMBERS_AT_ONCE  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.methods.parts.layer_inputs import matrix_layers as matrix_layers  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.methods.parts.layer_inputs import matrix_parameters as matrix_parameters  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.methods.parts.layer_inputs import Matrices as Matrices  # MOVED  # noqa  # fmt: skip  # isort: skip
from labcore.methods.parts.layer_inputs import collect_inputs as collect_inputs  # MOVED  # noqa  # fmt: skip  # isort: skip
