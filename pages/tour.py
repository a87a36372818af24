"""A guided tour: from forgetting to sharpness, the gate and queues, on real runs."""

import streamlit as st

from labcore.toys.catalogue import TOYS
from labcore.ui.chart import prepare_for_charts
from labcore.ui.tour_chapters import chapters
from labcore.ui.tour_runs import chapter_runs
from labcore.ui.toy_board import toy_board

PROSE_WIDTH = 860
# The browser runs it again when its text changes, so that each chapter opens at its top.
TO_THE_TOP = """<script>// {}
document.querySelector("[data-testid=stMain]").scrollTo(0, 0)</script>"""
names = list(chapters())


def heading(name: str) -> str:
    return f"{names.index(name) + 1}. {chapters()[name].title}"


def turn_to(name: str) -> None:
    st.query_params["chapter"] = name


in_url = st.query_params.get("chapter", "")
current = in_url if in_url in names else names[0]
chapter = chapters()[current]
with st.container(horizontal=True, gap="xsmall"):
    for name in names:
        st.button(
            heading(name),
            key=f"tour-{name}",
            type="primary" if name == current else "secondary",
            on_click=turn_to,
            args=(name,),
        )
with st.container(key=f"chapter-{current}"):
    st.markdown(chapter.text, width=PROSE_WIDTH)
    if chapter.toy:
        toy_board(TOYS[chapter.toy])
        st.markdown(chapter.bridge, width=PROSE_WIDTH)
    if chapter.sweep:
        chapter_runs(chapter)
    for page, label in chapter.links.items():
        st.page_link(f"pages/{page}.py", label=f"{label} →")
    for following in names[names.index(current) + 1 :][:1]:
        st.button(f"Next: {heading(following)} →", on_click=turn_to, args=(following,))
st.html(TO_THE_TOP.format(current), unsafe_allow_javascript=True)
prepare_for_charts()
