"""Names full of markup, on every page. Figures and exported files have tests of their own."""

import json
import re

import numpy as np
import streamlit as st
import tiny
from app_pages import open_page
from streamlit.testing.v1 import AppTest

from labcore.analysis.measure import make_request, measure
from labcore.config.sweep_files import SweepOptions
from labcore.data.library.importing import add_dataset
from labcore.jobs.forks import fork_run
from labcore.jobs.runs import train_here
from labcore.jobs.sweeps import prepare_sweep
from labcore.paths import BUNDLE
from labcore.store.schema.run import Status

NAME = r"**a** <b> $\x$ ![](x) =1+1 100%_"
QUICK = {"data.class_order": [0, 1, 2, 3], "train.batch_size": 512}
PAGES = sorted(path.stem for path in (BUNDLE / "pages").glob("*.py"))
# The fields that a browser shows as they are. Any other is taken to be Markdown or HTML.
PLAIN = re.compile(
    r"""\.id$ | ^(Text\.body|Code\.code_text|BidiComponent\..*|PageLink\.query_string)$
      | ^(Selectbox|MultiSelect)\.(options|raw_values?)$ | ^TextInput\.(default|value|placeholder)$
    """,
    re.VERBOSE,
)


def fill_store(folder):
    """A data set, its classes, a sweep, its runs, a fork and a failure, all called `NAME`."""
    classes = [f"{NAME}{number}" for number in range(4)]
    pixels = np.random.default_rng(0).integers(0, 256, (60, 6, 6), dtype=np.uint8)
    np.savez(folder / "pixels.npz", x=pixels, y=np.array(classes * 15))
    add_dataset(folder / "pixels.npz", NAME, origin=NAME)
    own = {"data.name": NAME, "data.tasks": 2, "train.epochs": 1, "data.validation": 0.2}
    arms = [tiny.experiment(own), tiny.experiment(own, {"data.name": "fashion-mini"}, QUICK)]
    sweep = prepare_sweep(arms, SweepOptions(name=NAME))
    runs = sweep.runs()
    for run in runs:
        train_here(run)
    runs.append(fork_run(runs[0], 1, {"step.name": "sam"}, NAME))
    train_here(runs[-1])
    runs.append(tiny.new_run(own))
    runs[-1].set_state(Status.FAILED, NAME)
    for run in runs:
        run.rename(NAME)
    for kind, keys in {"surface": {"points": 3}, "hessian": {}}.items():
        list(measure(runs[0], kind, make_request(runs[0], kind, keys)))
    return sweep, runs


def texts(message):
    for field, value in message.ListFields():
        for item in value if field.is_repeated else [value]:
            if isinstance(item, str):
                yield f"{message.DESCRIPTOR.name}.{field.name}", item
            elif hasattr(item, "ListFields"):
                yield from texts(item)


def shown(page):
    return [pair for node in page if getattr(node, "proto", None) for pair in texts(node.proto)]


def is_markup(field, text):
    return "<b>" in text if field == "Html.body" else bool(re.search(r"\*\*a\*\*|!\[\]\(x", text))


def leaks(page):
    return {pair for pair in shown(page) if is_markup(*pair) and not PLAIN.search(pair[0])}


def test_the_search_finds_a_leak():
    elements = ("markdown", "button", "expander", "warning", "html")
    script = "import streamlit as st" + "".join(f"; st.{each}({NAME!r})" for each in elements)
    assert len(leaks(AppTest.from_string(script, default_timeout=60).run())) == len(elements)


def test_no_page_reads_a_name_as_markup(tmp_path, monkeypatch):
    monkeypatch.setattr("labcore.jobs.pool.LabPool.fill", lambda self: None)
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", as_markdown)
    monkeypatch.setattr("streamlit.page_link", as_markdown)
    sweep, runs = fill_store(tmp_path)
    quoted, ids = json.dumps(NAME), [run.id for run in runs]
    usual = {"run": [*ids, NAME], "data.name": quoted, "data.tasks": "2", "figure": NAME}
    visits = [(name, usual) for name in PAGES if name != "landscape"] + [
        ("landscape", {"run": [ids[0], ids[-1]], "surface.points": "3"}),
        ("compare", {"study": sweep.id}),
        ("setup", {"preset": NAME, "seed": quoted}),
    ]
    leaking, named = {}, set()
    for name, query in visits:
        page = open_page(name, **query)
        if found := leaks(page):
            leaking[name] = found
        if any("100%_" in text.replace("\\", "") for _, text in shown(page)):
            named.add(name)
    assert leaking == {}
    assert named >= {"setup", "live", "landscape", "compare", "sweeps", "print", "data"}


def as_markdown(*_, label="", help="", **__):
    """A link needs the navigation, and its label is Markdown."""
    st.markdown(label, help=help)
