import numpy as np
import pytest

from labcore.data.readers import limits
from labcore.data.readers.npz import read_npz
from labcore.errors import UserError

X = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 9), dtype=np.uint8)
Y = np.array([2, 0, 1, 1, 0, 2])
FLAT = np.resize(X, (6, 784))


@pytest.fixture
def read(tmp_path):
    def read(*unnamed, label=None, **arrays):
        np.savez(tmp_path / "mine.npz", *unnamed, **arrays)
        return read_npz([tmp_path / "mine.npz"], label=label)

    return read


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_TRAIN Y_TRAIN X_TEST Y_TEST",
        "trainX trainY testX testY",
        "train_images train_labels test_images test_labels",
        "x_train y_train x_holdout y_holdout",
        "Xtr ytr Xte yte",
        "train_set_x train_set_y test_set_x test_set_y",
        "data target test_data test_target",
    ],
)
def test_spellings_of_keys(read, keys):
    source = read(**dict(zip(keys.split(), (X, Y, X[:2], Y[:2]), strict=True)))
    assert np.array_equal(source.parts["train"].x, X)
    assert source.parts["test"].y.tolist() == [2, 0]
    assert source.notes == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "spell",
    [
        lambda x: x.astype(">i4"),
        lambda x: x.astype(np.float32),
        lambda x: (x / 255).astype(np.float16),
        lambda x: (x / 127.5 - 1).astype(np.float32),
        lambda x: x.astype(np.uint16) * 257,
        lambda x: x.astype(np.uint16) * 256,
        lambda x: np.asfortranarray(np.moveaxis(x, 1, 3)),
        lambda x: np.concatenate([x, np.full_like(x[:, :1], 255)], axis=1) / 255,
    ],
)
def test_ordinary_pixels_give_the_same_bytes(read, spell, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 256, (6, 3, *rng.integers(5, 20, 2)), dtype=np.uint8)
    found = read(x=spell(x), y=Y).parts["train"].x
    assert found.dtype == np.uint8
    assert np.array_equal(found, x)


def test_an_odd_range_is_rescaled_over_all_splits(read):
    train, test = np.full((6, 5, 5), -2.0), np.full((6, 5, 5), 3.0)
    train[0] = 0
    source = read(x=train, y=Y, x_val=test, y_val=Y)
    assert np.unique(source.parts["train"].x).tolist() == [0, 102]
    assert np.unique(source.parts["validation"].x).tolist() == [255]
    assert "from -2 to 3" in source.notes[0]


def test_flat_rows_become_images_in_either_order_or_stay_features(read):
    ramp = np.add.outer(np.arange(32), np.arange(32))
    images = np.stack([np.stack([ramp + n, 200 - ramp, 3 * ramp]) for n in range(6)])
    for flat in (images, np.moveaxis(images, 1, 3)):
        assert np.array_equal(read(x=flat.reshape(6, -1), y=Y).parts["train"].x, images)
    features = np.random.default_rng(0).normal(size=(6, 784)).astype(np.float32)
    assert np.array_equal(read(x=features, y=Y).parts["train"].x, features)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.array([-1, 9, 10])[Y], ["-1", "9", "10"]),
        (Y[:, None].astype(np.float32), ["0", "1", "2"]),
        (np.eye(3, dtype=bool)[Y], ["0", "1", "2"]),
        (np.array(["a2", "A10", "ü"])[Y], ["a2", "A10", "ü"]),
        (np.array([b"007", b"NA", b"None"])[Y], ["007", "NA", "None"]),
    ],
)
def test_spellings_of_labels(read, labels, names):
    source = read(X, labels)
    assert source.class_names == names
    assert np.array_equal(source.parts["train"].y, Y)


def test_names_of_classes_and_domains(read):
    source = read(x=X, y=Y * 2, classes=list("zyxwv"), domain=Y % 2, domain_names=["photo", "art"])
    assert (source.class_names, source.domain_names) == (["z", "x", "v"], ["photo", "art"])
    assert np.array_equal(source.parts["train"].domain, Y % 2)
    assert read(x=X, y=Y + 1, class_names=list("aba")).class_names == ["a (1)", "b", "a (3)"]


def test_label_picks_among_arrays(read):
    arrays = {"x": X, "fine_labels": Y, "true_kind": Y % 2, "class_names": list("abc")}
    assert read(**arrays).class_names == ["a", "b", "c"]
    assert read(**arrays, label="true_kind").class_names == ["0", "1"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": Y.astype(object)}, "'y' of mine.npz holds Python objects"),
        ({"y": Y[:5]}, r"'y' \(5,\)"),
        ({"y": Y / 2}, "row 2 .* 0.5, which looks like a measurement"),
        ({"y": np.where(Y == 1, np.nan, Y)}, "row 2 .* has no label"),
        ({"y": np.eye(6) + np.eye(6, k=-3)}, "row 3 .* not one-hot"),
        ({"x": np.where(Y == 1, np.nan, 0)[:, None]}, "'x' of mine.npz, row 2 .* NaN"),
        ({"x": np.zeros((6, 3, 3, 3))}, "where the channels are"),
        ({"labels": Y}, "Choose one with --label"),
        ({"y_test": Y}, "no array of test samples"),
        ({"x_test": X / 255, "y_test": Y}, "the same scale"),
        ({"x": (X / 255 - 0.5) * 4, "x_test": X, "y_test": Y}, "the same scale"),
        ({"x": X / 127.5 - 1, "x_test": X / 255, "y_test": Y}, "the same scale"),
        ({"x": X / 127.5 - 1, "x_test": X / 64 - 2, "y_test": Y}, "the same scale"),
        ({"x": X * np.uint16(16), "x_test": X, "y_test": Y}, "the same scale"),
        ({"x": FLAT / 64 - 2, "x_test": FLAT, "y_test": Y}, "the same scale"),
        ({"split": Y}, "'split' of mine.npz, row 0 .* Write train, test or val"),
        ({"test_idx": [0, 1]}, "'test_idx' of mine.npz seems to pick a split"),
        ({"x_test": X[..., :8], "y_test": Y}, "Make them the same"),
        ({"class_names": ["a", "b"]}, "2 names for 3 numbers"),
    ],
)
def test_faults_are_named(read, arrays, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(**{"x": X, "y": Y, **arrays})
    assert "Cannot read" not in str(refusal.value)


@pytest.mark.parametrize("keys", ["x_eval y_eval", "image_val label_val", "evalX evalY"])
def test_spellings_of_validation(read, keys):
    source = read(x=X, y=Y, **dict(zip(keys.split(), (X[:2], Y[:2]), strict=True)))
    assert source.parts["validation"].y.tolist() == [2, 0]


def test_a_split_array(read):
    parts = read(x=X, y=Y, split=[b"train", b"Test"] * 3).parts
    assert np.array_equal(parts["test"].x, X[1::2]) and np.array_equal(parts["train"].y, Y[::2])


def test_a_split_array_must_agree_with_its_files_name(tmp_path):
    paths = [tmp_path / "train.npz", tmp_path / "test.npz"]
    for path in paths:
        np.savez(path, x=X, y=Y, split=[path.stem] * 6)
    assert [*read_npz(paths).parts] == ["train", "test"]
    np.savez(paths[0], x=X, y=Y, split=["train", "val"] * 3)
    with pytest.raises(UserError, match=r"'split' of train\.npz names other splits"):
        read_npz(paths)


def test_limits_hold_before_anything_is_read(read, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(UserError, match="the limit for arrays and tables is 1 kB"):
        read(x=X, y=Y)


def test_a_damaged_file_is_refused_or_read_right(tmp_path):
    path, rng = tmp_path / "mine.npz", np.random.default_rng(0)
    np.savez_compressed(path, x=X[:, :, :5, :5], y=Y)
    whole = path.read_bytes()
    for at in rng.integers(0, len(whole), 200):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :])
        try:
            assert np.array_equal(read_npz([path]).parts["train"].x, X[:, :, :5, :5])
        except UserError as error:
            assert "mine.npz" in str(error)
