"""Every toy, by name."""

from labcore.toys.minima_figure import MINIMA
from labcore.toys.quadratics_figure import QUADRATICS

TOYS = {toy.name: toy for toy in (QUADRATICS, MINIMA)}
