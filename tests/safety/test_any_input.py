"""Properties of the config, the data readers and the event log, on seeded generated input."""

import codecs
import csv
import io
import json
import math
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import tomli_w
from app_pages import open_page
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image

from labcore import registry
from labcore.config.experiment import DEFAULT_CHOICES, FIXED_TABLES, parse_experiment
from labcore.config.naming import run_names
from labcore.config.sweep_files import expand, sweep_options
from labcore.config.toml import parse_toml, parse_value
from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.errors import UserError
from labcore.store.events import EventWriter, History
from labcore.store.schema.events import Note, Steps, Unreadable


def seeded(examples):
    unchecked = list(HealthCheck)  # of speed, and of fixtures that examples share
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=unchecked,
    )


WORDS = st.text(st.characters(max_codepoint=0x2FFF), max_size=6)
NUMBERS = st.integers(0, 12) | st.floats(0, 1)
ANYTHING = st.recursive(
    NUMBERS | st.integers() | st.floats() | st.booleans() | WORDS | st.dates() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def experiments(draw, values):
    """Real names and keys, with `values` for some of the keys."""
    flat, keys = {}, ["seed", "device"]
    for kind in DEFAULT_CHOICES:
        entries = [e for e in registry.declared(kind) if e.origin.startswith("labcore.")]
        entry = draw(st.sampled_from(entries))
        flat[f"{kind}.name"] = entry.name
        keys += [f"{kind}.{key}" for key in entry.settings.model_fields]
    keys += [f"{name}.{key}" for name, table in FIXED_TABLES.items() for key in table.model_fields]
    return flat | draw(st.dictionaries(st.sampled_from(keys), values, max_size=2))


@seeded(50)
@given(
    experiments(ANYTHING),
    st.dictionaries(
        st.sampled_from(["sweep", "runs", "study", "about", "data", "method"]) | WORDS,
        ANYTHING
        | experiments(st.lists(ANYTHING, max_size=2))
        | st.lists(experiments(ANYTHING), max_size=2),
        max_size=1,
    ),
)
def test_any_table_gives_named_runs_or_a_plain_message(flat, others):
    with suppress(UserError):
        sweep_options(flat | others)
        runs = expand(flat | others)
        assert len(run_names(runs)) == len(runs) > 0


@seeded(60)
@given(experiments(NUMBERS), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_an_accepted_experiment_comes_back_the_same_from_any_editor(flat, encoding, crlf):
    try:
        (experiment,) = expand(flat)
    except UserError:
        return
    text = tomli_w.dumps(experiment.to_table()).replace("\n", "\r\n" if crlf else "\n")
    assert parse_experiment(parse_toml(text.encode(encoding), "saved.toml")) == experiment


@seeded(60)
@given(st.binary(max_size=20) | st.text("a=.[]{}\"'\\u1e-#, \r\n", max_size=20).map(str.encode))
@example(codecs.BOM_UTF16_LE + b"a")
@example(b"seed = " + b"9" * 5000)
@example(b"seed = " + b"[" * 5000)
@example(b"seed = " + b"[" * 400 + b"]" * 400)
@example(b"a." * 900 + b"a = 1")
@example(b"[" + b"a." * 3000 + b"a]")
@example(b"seed = 0x" + b"f" * 5000)
@example(b"method.name = 0x" + b"f" * 5000)
def test_any_file_or_value_gives_runs_or_a_plain_message(content):
    with suppress(UserError):
        assert expand(parse_toml(content, "any.toml"))
    with suppress(UserError):
        assert expand({"seed": parse_value(content.decode(errors="replace").partition("=")[2])})


def stored_rows(name):
    dataset = library.open_stored(name)
    return sorted(
        (dataset.class_names[y], np.ravel(x).tolist())
        for split in (dataset.train, dataset.test)
        for x, y in zip(split.x, split.y, strict=True)
    )


@seeded(20)
@given(
    st.lists(st.text("abß中,;\"=*<'", max_size=4), min_size=2, max_size=3, unique=True),
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=3, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_keeps_every_number_and_label(tmp_path, names, numbers, delimiter, end, encoding):
    rows = [(f"c{name}", [float(n), *numbers]) for name in names for n in range(5)]
    with (path := tmp_path / "table.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=end)
        writer.writerows([["label", *"pqrs"], *([name, *x] for name, x in rows)])
    add_dataset(path, "table", replace=True)
    assert stored_rows("table") == sorted(rows)


def valid_files():
    """Of each format, by name. The first is the one to damage."""
    x = np.random.default_rng(0).integers(0, 256, (10, 4, 4), dtype=np.uint8)
    y = np.arange(10, dtype=np.uint8) % 2

    def saved(save, *arguments, **named):
        save(file := io.BytesIO(), *arguments, **named)
        return file.getvalue()

    def zipped(file, members):
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)

    def idx(array):
        return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()

    images = {f"{y[n]}/{n}.png": saved(Image.fromarray(x[n]).save, "png") for n in range(10)}
    table = "a,b,label\n" + "".join(f"{n}.5,{-n},{'pq'[n % 2]}\n" for n in range(10))
    return {
        "table": {"data.csv": table.encode()},
        "npz": {
            "data.npz": saved(zipped, {"x.npy": saved(np.save, x), "y.npy": saved(np.save, y)})
        },
        "idx": {"train-images-idx3-ubyte": idx(x), "train-labels-idx1-ubyte": idx(y)},
        "images": images,
        "zip": {"data.zip": saved(zipped, images)},
    }


FILES = valid_files()
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from([1, 1, 1, 0, 9999]), st.binary(max_size=1)),
    max_size=3,
)


def edited(content, edits):
    for place, length, replacement in edits:
        start = place % (len(content) + 1)
        content = content[:start] + replacement + content[start + length :]
    return content


@pytest.mark.parametrize("kind", FILES)
@seeded(20)
@given(edits=EDITS)
def test_a_damaged_file_is_stored_whole_or_refused_plainly(tmp_path, kind, edits):
    for number, (name, content) in enumerate(FILES[kind].items()):
        (path := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if number else edited(content, edits))
    try:
        add_dataset(path if len(FILES[kind]) == 1 else tmp_path / "source", "any")
    except UserError:
        assert edits
    else:
        rows = stored_rows("any")
        library.remove("any")
        assert rows and all(np.isfinite(x).all() for _, x in rows)
    assert [path for path in library.folder().glob("*") if path.is_dir()] == []


EVENTS = st.lists(st.text(max_size=5) | st.lists(st.floats(), min_size=1, max_size=3), max_size=6)


def write_log(path, events):
    """Text is a note, and numbers are the next steps' losses."""
    writer, step = EventWriter(path, 0), 1
    for event in events:
        if isinstance(event, str):
            writer.write(Note(text=event))
        else:
            last = step + len(event) - 1
            writer.write(Steps(task=1, step=last, first=step, values={"loss": event}))
            step = last + 1
    writer.close()
    return path.read_bytes()


def assert_holds(history, events):
    losses = [value for event in events if isinstance(event, list) for value in event]
    steps, values = history.series("loss")
    assert steps.tolist() == list(range(1, len(losses) + 1))
    np.testing.assert_array_equal(values, [v if math.isfinite(v) else np.nan for v in losses])
    assert [note.text for note in history.events(Note)] == [
        event for event in events if isinstance(event, str)
    ]


@seeded(50)
@given(EVENTS, st.lists(st.integers(0, 9999), max_size=4))
def test_a_log_that_grows_or_is_cut_anywhere_shows_its_whole_lines_once(tmp_path, events, cuts):
    content, history = write_log(path := tmp_path / "events.jsonl", events), History(path)
    for cut in [*cuts, len(content)]:
        path.write_bytes(part := content[: cut % (len(content) + 1)])
        history.refresh()
        assert_holds(history, events[: part.count(b"\n")])
        assert history.events(Unreadable) == []


@seeded(50)
@given(
    EVENTS,
    st.integers(0, 6),
    st.binary(max_size=8)
    | st.fixed_dictionaries(
        {"type": st.just("steps") | st.lists(NUMBERS, max_size=1)},
        optional={"first": ANYTHING, "values": st.fixed_dictionaries({"other": ANYTHING})},
    ).map(lambda event: json.dumps(event, default=str, separators=",:").encode()),
)
@example([[1.0]], 0, b"[" * 100_000)
def test_a_foreign_line_costs_no_other_event(tmp_path, events, place, junk):
    lines = write_log(path := tmp_path / "events.jsonl", events).splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:place], junk, b"\n", *lines[place:]]))
    (history := History(path)).refresh()
    assert_holds(history, events)
    assert all(len(set(map(len, history.series(name)))) == 1 for name in history.series_names())


def test_the_page_takes_a_file_with_a_bom_and_crlf(monkeypatch):
    monkeypatch.setattr("labcore.jobs.pool.ensure_workers", lambda: None)
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)
    page, content = open_page("setup"), "# ρ\r\n[train]\r\nepochs = 7\r\n".encode("utf-8-sig")
    page.file_uploader[0].set_value(("saved.toml", content, "application/toml")).run()
    assert not page.exception and not page.error
    assert "epochs = 7" in page.code[0].value
