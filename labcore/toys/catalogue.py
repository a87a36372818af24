"""Every toy, by name."""

from labcore.toys.minima import MINIMA
from labcore.toys.quadratics import QUADRATICS

TOYS = {toy.name: toy for toy in (QUADRATICS, MINIMA)}
