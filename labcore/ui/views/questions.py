"""Landscape's views, grouped by the question that they answer."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore import registry
from labcore.explanation.explain import KINDS
from labcore.ui.widgets.fields import definition, from_url
from labcore.ui.widgets.history import url_widget_key
from labcore.ui.widgets.messages import literal

WHY = "why"
_QUESTIONS = {
    "How flat is it?": ("surface", "spectrum", "layers", "sharpness", "adaptive", "engines"),
    "Where did training go?": ("trajectory", "tasks", "interpolation"),
    "Why it forgot": (WHY, "features", "confusion", "forgetting", "overlap"),
    "Can it still learn?": ("plasticity",),
}
_UNLISTED = "More"
# Every other view is the one analysis of its name.
_COMBINED = {"surface": ("surface", "hessian"), WHY: KINDS}
_LABELS = {"surface": "Surface and curvature", WHY: "In short"}


def kinds_of(view: str) -> tuple[str, ...]:
    return _COMBINED.get(view, (view,))


def views_by_question() -> dict[str, tuple[str, ...]]:
    """An analysis that no question lists, such as a plugin's, gets a view under the last."""
    listed = {kind for views in _QUESTIONS.values() for view in views for kind in kinds_of(view)}
    others = tuple(e.name for e in registry.declared("analysis") if e.name not in listed)
    return _QUESTIONS | ({_UNLISTED: others} if others else {})


def choose_view(first_level: DeltaGenerator, second_level: DeltaGenerator) -> str:
    """The URL holds the view alone, from which its question follows."""
    questions = views_by_question()
    asked = st.query_params.get("view")
    question = first_level.segmented_control(
        "Question",
        list(questions),
        default=next(
            (q for q, views in questions.items() if asked in views), next(iter(questions))
        ),
        required=True,
        key=url_widget_key("question"),
        label_visibility="collapsed",
    )
    views = questions[question]
    view = from_url("view", views, views[0])
    if len(views) > 1:
        view = second_level.pills(
            "Analysis",
            views,
            default=view,
            format_func=_label,
            required=True,
            key=url_widget_key(f"view/{question}"),
            label_visibility="collapsed",
            wrap=True,
        )
    else:
        second_level.caption(definition(registry.get("analysis", view)))
    st.query_params["view"] = view
    return view


def _label(view: str) -> str:
    return _LABELS.get(view) or literal(registry.get("analysis", view).label)
