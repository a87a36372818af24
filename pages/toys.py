"""Small problems that answer as a slider moves."""

from labcore.toys import TOYS
from labcore.ui.views.toy_board import toy_board, toy_entry
from labcore.ui.widgets.fields import Fields

entries = [toy_entry(toy) for toy in TOYS.values()]
toy_board(Fields("toys").menu("toy", "Toy", entries, entries[0].name).target)
