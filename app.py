"""The lab's navigation."""

import streamlit as st

from labcore.registry.loading import reload_edited
from labcore.ui.server.hosts import host_guard
from labcore.ui.server.launch import lifespan
from labcore.ui.server.proxy import path_prefix, prefix_restorer
from labcore.ui.server.routes import file_routes
from labcore.ui.widgets.dialogs import draw_open_dialog
from labcore.ui.widgets.history import note_history_move
from labcore.ui.widgets.layout import set_up_page
from labcore.ui.widgets.messages import literal, show_page_error


def main() -> None:
    set_up_page()
    note_history_move()
    pages = {
        # The main path stands in the bar, in its order. A file's name is its route.
        "": [
            st.Page("pages/setup.py", title="New experiment", icon=_step(1), default=True),
            st.Page("pages/live.py", title="Live", icon=_step(2)),
            st.Page("pages/landscape.py", title="Landscape", icon=_step(3)),
            st.Page("pages/compare.py", title="Compare", icon=_step(4)),
            st.Page("pages/print.py", title="Print", icon=_step(5)),
        ],
        "Library": [
            st.Page("pages/runs.py", title="Runs"),
            st.Page("pages/sweeps.py", title="Sweeps"),
            st.Page("pages/data.py", title="Data"),
        ],
        "Learn": [
            st.Page("pages/tour.py", title="Tour"),
            st.Page("pages/toys.py", title="Toys"),
            st.Page("pages/claims.py", title="Claims"),
            st.Page("pages/gallery.py", title="Gallery"),
        ],
    }
    page = st.navigation(pages, position="top")
    for failure in reload_edited():
        st.error(literal(failure))
    draw_open_dialog(page.url_path)
    page.run()


def _step(number: int) -> str:
    return f":material/counter_{number}:"


# With a plain script, a deep link after a restart would run its page without this navigation.
app = st.App(
    main,
    routes=[file_routes(path_prefix())],
    middleware=[host_guard(), prefix_restorer()],
    lifespan=lifespan,
    on_script_error=show_page_error,
)
