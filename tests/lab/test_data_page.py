import io
import re

import numpy as np
import pytest
import tiny
from app_pages import open_page
from typer.testing import CliRunner

from labcore.cli.data import app as data_commands
from labcore.data import library
from labcore.data.library.importing import add_dataset, saved_uploads
from labcore.errors import UserError
from labcore.paths import BUNDLE
from labcore.ui.views.benchmark_download import without_flags


def press(page, label):
    next(button for button in page.button if button.label == label).click().run()
    assert not page.exception


def add_by_path(path):
    page = open_page("data")
    page.button_group[0].set_value("A path").run()
    page.text_input[0].set_value(f'"{path}"')
    press(page, "Add")
    return page


def test_an_added_set_is_previewed_and_offered_for_training(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(70, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "2024.npz", x=images, y=np.arange(70) % 7)
    page = add_by_path(tmp_path / "2024.npz")
    assert page.dataframe[0].value["Training"].tolist() == [8] * 7
    tasks = [text.value for text in page.markdown if text.value.startswith("**Task")]
    assert [task.partition("[(")[2][:2] for task in tasks] == ["24", "16", "16"]
    assert open_page("setup", **{"data.name": '"2024"'}).selectbox[1].value == "2024"


def test_a_broken_file_gets_a_message_and_stores_nothing(tmp_path):
    (tmp_path / "bad.csv").write_text("a,b,label\n1,2,x\n3,oops,y\n")
    assert "row 3" in add_by_path(tmp_path / "bad.csv").error[0].value
    assert not library.manifests()


def test_a_refusal_opens_the_preview_whose_choices_cure_it(tmp_path):
    (tmp_path / "own.csv").write_text("a,colour,label\n" + "1,red,x\n2,blue,y\n" * 3 + ",red,x")
    page = add_by_path(tmp_path / "own.csv")
    assert "“Columns to one-hot”" in page.error[0].value.replace("\\", "")
    next(one for one in page.multiselect if one.label == "Columns to one-hot").select("colour")
    next(one for one in page.checkbox if one.label == "Drop incomplete rows").check().run()
    shown = [table.value.to_numpy().tolist()[:2] for table in page.dataframe]
    assert [["x", 1, 0, 1], ["y", 2, 1, 0]] in shown
    assert not library.names()
    press(page, "Add it")
    assert library.manifest_of("own").options == {"one_hot": ["colour"], "drop_incomplete": True}


def test_a_benchmark_shows_its_size_before_any_download():
    assert "Download 169 MB" in [
        b.label for b in open_page("data", **{"data.name": "cifar100"}).button
    ]


def test_uploads_keep_their_folders_and_leave_nothing_behind():
    table = b"a,label\n1,x\n2,y\n"
    with saved_uploads(
        [(f"set/{split}.csv", io.BytesIO(table)) for split in ("train", "test")]
    ) as path:
        assert add_dataset(path, "up").sizes == {"train": 2, "test": 2}
    with (
        pytest.raises(UserError, match="leads out"),
        saved_uploads([("../x.csv", io.BytesIO(table))]),
    ):
        pass
    assert [path.name for path in library.folder().iterdir()] == ["up"]


@pytest.fixture
def used_table(tmp_path):
    """A stored table with a finished and a queued run, and a run on the data that it replaced."""
    for name, seed in (("Earlier", 0), ("Done", 1)):
        x = np.random.default_rng(seed).normal(size=(60, 3))
        np.savez(tmp_path / "own.npz", x=x, y=np.arange(60) % 6)
        add_dataset(tmp_path / "own.npz", "own", replace=True)
        tiny.train({"data.name": "own"}).rename(name)
    tiny.new_run({"data.name": "own"}).rename("Waiting")
    tiny.new_run().rename("Unrelated")
    return tmp_path / "own.npz"


def names_the_dependent_runs(queued, others):
    return (
        queued.startswith("1 queued run uses")
        and queued.endswith(": 'Waiting'.")
        and others.endswith(": 'Done'.")
    )


def test_the_page_names_the_runs_before_it_removes_or_replaces(used_table):
    stored = library.manifest_of("own")
    removing = open_page("data", **{"data.name": "own"})
    press(removing, "Remove from the store")
    replacing = add_by_path(used_table)
    assert "--" not in (error := replacing.error[0].value.replace("\\", ""))
    assert f"“{replacing.checkbox[0].label}”" in error
    replacing.checkbox[0].check()
    press(replacing, "Add")
    for page in (removing, replacing):
        assert names_the_dependent_runs(*(each.value.replace("\\", "") for each in page.warning))
    assert library.manifest_of("own") == stored and not replacing.toast


@pytest.mark.parametrize("verb", ["remove", "add"])
def test_a_command_names_the_runs_too(used_table, verb):
    words = ["own"] if verb == "remove" else [str(used_table), "--name", "own", "--replace"]
    done = CliRunner().invoke(data_commands, [verb, *words])
    warnings = done.stderr.split("Warning: ")[1:]
    assert done.exit_code == 0
    assert names_the_dependent_runs(*(each.splitlines()[0] for each in warnings))


def test_every_flag_in_a_readers_message_has_a_field():
    sources = (BUNDLE / "labcore" / "data").rglob("*.py")
    text = " ".join(without_flags(path.read_text("utf-8")) for path in sources)
    assert set(re.findall(r"(?<![\w-])--[a-z]+", text)) == {"--json"}  # in a docstring
