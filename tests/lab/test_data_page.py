import io

import numpy as np
import pytest
from app_pages import open_page

from labcore.data import library
from labcore.data.library.importing import add_dataset, saved_uploads
from labcore.errors import UserError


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
