"""A toy's controls beside its figure."""

from functools import partial

import streamlit as st

from labcore.registry import Declaration
from labcore.settings import parameters
from labcore.toys.toy import Toy
from labcore.ui.widgets.fields import Fields
from labcore.ui.widgets.figures import figure_card

_CLICKS = "toy-clicks"


def toy_entry(toy: Toy) -> Declaration:
    return Declaration("figure", toy.name, toy, toy.label, toy.description)


def toy_board(toy: Toy) -> None:
    controls, board = st.columns([1, 4], gap="medium")
    # After a click the boxes of its keys are new ones, which read the URL again.
    fields, boxes = Fields("toys"), Fields(f"toys-{st.session_state.get(_CLICKS, 0)}")
    values = {}
    with controls:
        cells = dict(zip(toy.clicked, st.columns(2), strict=True)) if toy.clicked else {}
        for parameter in parameters(toy.settings):
            key, name = parameter.key, f"{toy.name}.{parameter.key}"
            if key in cells:
                with cells[key]:
                    values[key] = boxes.parameter(name, parameter, parameter.default)
            elif key in toy.stops:
                values[key] = fields.slider(name, parameter, toy.stops[key])
            else:
                values[key] = fields.parameter(name, parameter, parameter.default)
        st.caption(toy.about)
    with board:
        on_click = partial(_move, toy) if toy.clicked else None
        figure_card(toy_entry(toy), lambda options: toy.figure(values), on_click=on_click)


def _move(toy: Toy, *place: float) -> None:
    schemas = {parameter.key: parameter.schema for parameter in parameters(toy.settings)}
    for key, value in zip(toy.clicked, place, strict=True):
        inside = min(max(value, schemas[key]["minimum"]), schemas[key]["maximum"])
        st.query_params[f"{toy.name}.{key}"] = f"{inside:.2f}"
    st.session_state[_CLICKS] = st.session_state.get(_CLICKS, 0) + 1
