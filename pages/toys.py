"""Small problems that answer as a slider moves."""

from labcore.toys.catalogue import TOYS
from labcore.ui.fields import Fields
from labcore.ui.toy_board import toy_board, toy_entry

entries = [toy_entry(toy) for toy in TOYS.values()]
toy_board(Fields("toys").one("toy", "Toy", entries, entries[0].name).target)
