"""The print page's widgets."""

import json
from collections.abc import Sequence

import streamlit as st

from labcore import registry
from labcore.figures.description import Figure
from labcore.figures.export.request import find_records
from labcore.figures.parts import measured_on
from labcore.figures.print_style import COLUMN_INCHES, PrintStyle, replaceable_texts
from labcore.settings import parameters, validate
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder
from labcore.ui.fields import Fields
from labcore.ui.text import literal
from labcore.ui.url import remember

_SWITCHES = ("title", "legend", "notes", "caption")
_SIZES = ("width", "font_size")
_FONT_SIZES = [half / 2 for half in range(8, 49)]
_CAMERA = ("elevation", "azimuth")


def choose_records(name: str, runs: Sequence[RunFolder]) -> list[AnalysisRecord]:
    """Those in the URL, or the latest. A run that has several gets a menu."""
    kind = registry.get("figure", name).target.analysis
    asked = [key for key in st.query_params.get_all("record") if key.startswith(f"{kind}-")]
    stored = [{r["key"]: r for r in run.results.records(kind)} if kind else {} for run in runs]
    found = find_records(name, runs, [key for key in asked if any(key in own for own in stored)])
    if any(len(own) > 1 for own in stored):
        with st.expander("Measurements"):
            found = [_choose_record(*each) for each in zip(runs, stored, found, strict=True)]
    st.query_params["record"] = [record["key"] for record in found]
    return found


def _choose_record(
    run: RunFolder, stored: dict[str, AnalysisRecord], first: AnalysisRecord
) -> AnalysisRecord:
    differing = {
        name
        for record in stored.values()
        for name, value in record["request"].items()
        if value != first["request"].get(name)
    }

    def describe(key: str) -> str:
        request = stored[key]["request"]
        own = ", ".join(f"{name} {request[name]}" for name in request if name in differing)
        return own or measured_on(stored[key])

    keys, key = list(stored), f"print/record/{run.id}/{first['kind']}"
    return stored[st.selectbox(literal(run.name), keys, keys.index(first["key"]), describe, key)]


def choose_style(figure: Figure) -> PrintStyle:
    """Only the settings that bear on this figure."""
    fields, declared = Fields("print"), {each.key: each for each in parameters(PrintStyle)}
    unused = [] if any(panel.z for panel in figure.panels) else [*_CAMERA]
    unused += [] if figure.colour_scales() else ["colour_map"]
    plain = [key for key in declared if key not in (*unused, *_SWITCHES, *_CAMERA, *_SIZES)]
    values: dict[str, object] = {"width": _choose_width(declared["width"].help)}
    values["font_size"] = fields.slider("font_size", declared["font_size"], _FONT_SIZES)
    values |= fields.group({key: declared[key] for key in plain}, {})
    for cell, key in zip(st.columns(2), _CAMERA, strict=True):
        if key not in unused:
            bounds = declared[key].schema
            with cell:
                stops = range(bounds["minimum"], bounds["maximum"] + 1)
                values[key] = fields.slider(key, declared[key], stops)
    values |= fields.group({key: declared[key] for key in _SWITCHES}, {})
    return validate(PrintStyle, values | {"labels": _choose_labels(figure)})


def _choose_width(help: str) -> str:
    initial = st.query_params.get("width", "auto")
    names = {"auto": "Auto"} | {n: n.replace("-", " ").capitalize() for n in COLUMN_INCHES}
    names["other"] = "Other"
    width = st.segmented_control(
        "Width",
        list(names),
        default=initial if initial in names else "other",
        format_func=names.__getitem__,
        required=True,
        key="print/width",
        help=help,
        wrap=True,
    )
    if width == "other":
        length = "5.5in" if initial in names else initial
        width = st.text_input("Width, with its unit", length, key="print/length")
    remember("width", width or "auto", "auto")
    return width


def _choose_labels(figure: Figure) -> dict[str, str]:
    try:
        given = json.loads(st.query_params.get("labels", "{}"))
    except ValueError:
        given = {}
    given = given if isinstance(given, dict) else {}
    labels = {}
    with st.expander("Labels"):
        st.caption("Reword any text. An empty box removes it.")
        for old in replaceable_texts(figure):
            initial, key = str(given.get(old, old)), f"print/label/{old}"
            if (new := st.text_input(literal(old), initial, key=key)) != old:
                labels[old] = new
    remember("labels", json.dumps(labels, ensure_ascii=False), "{}")
    return labels
