import csv
import io

import numpy as np
import pandas as pd
import pytest

from labcore.data.readers.options import ImportOptions
from labcore.data.readers.tables import reading
from labcore.data.readers.tables.reading import read_tables
from labcore.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(text, label=None, encoding="utf-8", **options):
        (tmp_path / "mine.csv").write_bytes(text.encode(encoding))
        return read_tables([tmp_path / "mine.csv"], ImportOptions(label, **options))

    return read


def content(source, split="train"):
    part = source.parts[split]
    return part.x.tolist(), [source.class_names[y] for y in part.y]


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_a_spreadsheets_habits_gives_the_same_table(read, seed, monkeypatch):
    monkeypatch.setattr(reading, "CELLS_IN_A_BLOCK", 8)
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    x = rng.integers(-40_000, 40_000, (rng.integers(4, 12), rng.integers(1, 5))) / 4
    y = [pick("NA", "007", "猫", 'a, "b"; c', "12") for _ in x]
    mark, minus, pad = pick(".", ","), pick("-", "−"), pick("", " ", "\xa0")
    group = pick("", "\u202f", "'", "," if mark == "." else ".")
    style = str.maketrans({",": group, ".": mark, "-": minus})
    rows = [[f"{pad}{value:,.2f}{pad}".translate(style) for value in row] for row in x]
    rows.insert(0, [f"f{at}" for at in range(x.shape[1])])
    at, left, right = rng.integers(x.shape[1] + 1), pick([], [""]), pick([], ["", ""])
    labels = [pick("label", "Class ", "TARGET", "y"), *y]
    rows = [[*left, *r[:at], name, *r[at:], *right] for r, name in zip(rows, labels, strict=True)]
    rows.insert(rng.integers(len(rows)), pick([], [""] * len(rows[0])))
    rows = [*pick([], [["Survey, 2024"], []], [["Report"], ["Made by", "the lab"]]), *rows]
    text, delimiter = io.StringIO(), pick(*",;\t|")
    text.write(pick("", "", f"sep={delimiter}\n"))
    csv.writer(
        text,
        delimiter=delimiter,
        lineterminator=pick("\n", "\r\n", "\r"),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    ).writerows(rows)
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le")
    assert content(read(text.getvalue(), encoding=encoding)) == (x.tolist(), y)


@pytest.mark.parametrize(
    ("text", "label", "x", "y"),
    [
        (",a,label\n0,5,1\n1,6,1.0\n2,7,2E+00", None, [[5], [6], [7]], ["1", "1", "2"]),
        ("ID,a,label\nr1,True,p\nr2,FALSE,q", None, [[1], [0]], ["p", "q"]),
        ("x,y,label\n1,2,p\n3,4,q", None, [[1, 2], [3, 4]], ["p", "q"]),
        ("a,Kind\n1.250,p\n3.500,q", "kind", [[1.25], [3.5]], ["p", "q"]),
        ("a;y\n1.250;p\n0,5;q", None, [[1250], [0.5]], ["p", "q"]),
        ("0,1,label\n5,6,p\n7,8,q", None, [[5, 6], [7, 8]], ["p", "q"]),
        ("400,410,label\n5,6,0\n7,8,1", None, [[5, 6], [7, 8]], ["0", "1"]),
        (f"a,y\n{2**70},p\n7,q", None, [[2.0**70], [7]], ["p", "q"]),
        ("400,415,420,ill\n5,6,7,0\n7,8,9,1", "ill", [[5, 6, 7], [7, 8, 9]], ["0", "1"]),
        ("400,410,420,y\n5,6,7,0\n7,8,9,1", None, [[5, 6, 7], [7, 8, 9]], ["0", "1"]),
        ("400,410,420,y\n5,6,7,p\n7,8,9,q", None, [[5, 6, 7], [7, 8, 9]], ["p", "q"]),
        ("400,415,kind" + "\n5,6,p\n7,8,q" * 2, "kind", [[5, 6], [7, 8]] * 2, ["p", "q"] * 2),
        ("400,410,Y\n5,6,0\n7,8,1", "Y", [[5, 6], [7, 8]], ["0", "1"]),
        ("0,1,2\n0.5,6,0\n1.5,8,1", "3", [[0.5, 6], [1.5, 8]], ["0", "1"]),
        ("0,1,2\n5,6,p\n7,8,q", "3", [[5, 6], [7, 8]], ["p", "q"]),
        (",0,1,2\n0,5,6,0\n1,7,8,1", "4", [[5, 6], [7, 8]], ["0", "1"]),
        ("0,1,2,3,p\n5,6,7,8,p", "5", [[0, 1, 2, 3], [5, 6, 7, 8]], ["p", "p"]),
        ("1,2,3,4,5,6\n1,0,0,0,0,9\n2,7,0,0,0,0", "1", [[0, 0, 0, 0, 9], [7, 0, 0, 0, 0]], [*"12"]),
        ("a,b,c,y\n0,1,2,3\n5,6,7,8", None, [[0, 1, 2], [5, 6, 7]], ["3", "8"]),
        ("# label,a,b\n0,5,6\n1,7,8", None, [[5, 6], [7, 8]], ["0", "1"]),
        ("a,y\n1,?\n2,!\n3,a", None, [[1], [2], [3]], ["?", "!", "a"]),
        ("id,a,y\n12 34,5,p\n56 78,6,q", None, [[5], [6]], ["p", "q"]),
        ("1,5 2,5 p\n3,5 4,5 q", "3", [[1.5, 2.5], [3.5, 4.5]], ["p", "q"]),
        ('a y\n1 "red oak"\n2 ash', None, [[1], [2]], ["red oak", "ash"]),
        ("Y,1,2\nT,3,4", "1", [[1, 2], [3, 4]], ["Y", "T"]),
        ("My data\n1,5;p\n2,5;q", "2", [[1.5], [2.5]], ["p", "q"]),
    ],
)
def test_columns_and_numbers(read, text, label, x, y):
    assert content(read(text, label)) == (x, y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\na,b,y\n1,2,p\n\n3,,q", "mine.csv, row 6, column 'b' is empty"),
        ("a,b,y\nn/a,?,p\n1,2,p\n3,4,q", "row 2, column 'a' holds 'n/a'"),
        ("a,,b,y\n1,,2,p\n3,,4,q", "row 2, column 2 is empty.* the column"),
        ("a,b,y\n1,2,p\n3,1e60,q", "row 3, column 'b' holds '1e60'"),
        ("a,b,y\n1,2,p\n3,4,5,q\n1,2,p", "row 3 has 4 cells"),
        ("a,b,y\n1,2,p\n3,4,\n1,2,p", "row 3, column 'y' has no label"),
        ("a,y\n1,1\n3,#DIV/0!\n1,2", "row 3, column 'y' holds '#DIV/0!'"),
        ("a,y\n1,0.5\n2,0.7", "row 2, column 'y' .* measurement"),
        ("y,a\np,1\nq,2\nTotal,3", "row 4, .* totals"),
        ("y,a\nSumme,7\np,1\nq,2\nq,4", "row 2 holds the totals"),
        ("y,a\n1,1\n2,2\n2,4\n5,7", "row 5 holds the totals"),
        ("a;y\n12;p\n1.234;q", r"row 3, column 'a' holds 1\.234, where"),
        ("a;y\n1.5;p\n1,5;q", "row 2, .* but .* row 3, .* one decimal mark"),
        ("a;y\n1,5;p\n1.2.3;q", r"row 3, column 'a' holds '1\.2\.3'"),
        ('a,y\n1,p\n1,q\n2,"p\n3,q', "row 4, .* quotation"),
        ("a,class,target\n1,2,3\n4,5,6", "'class', 'target' could each be"),
        ("x,y,z\n1,2,3\n4,5,6", "no column that is clearly the labels"),
        ("1,2,3\n4,5,6", "no header row.* from 1 to 3"),
        ("a,y,split\n1,p,train\n2,q,later", "row 3, column 'split' holds 'later'"),
        ("0,1,2\n1,0,0\n2,2,1", "0, 1, 2 could be a header or a sample"),
        *(
            (f"a,y\n1,0\n2,{mark}\n3,1", "row 3, column 'y' .* missing label")
            for mark in ("NA", "NULL", "None", "<NA>", "\\N", "-", "?")
        ),
        *(
            (f"a,y\n1,cat\n2,{mark}\n3,dog", "row 3, column 'y' .* missing label")
            for mark in ("#N/A", "#REF!", "nan", "?")
        ),
        ("", "holds no table"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_bad_first_row_is_not_taken_for_a_title(read):
    with pytest.raises(UserError, match="row 1, column 2 is empty"):
        read("1,,p\n1,2,p\n3,4,q", "3")


def test_na_among_words_is_a_class_with_a_note(read):
    source = read("a,y\n1,EU\n2,NA\n3,#pizza")
    assert source.class_names == ["#pizza", "EU", "NA"]
    assert len(source.notes) == 1 and "'NA' was kept as a class" in source.notes[0]


@pytest.mark.parametrize("header", ["400,415,ill", "0,1,ill", ",0,ill"])
def test_a_name_among_numbers_is_not_taken_for_a_class(read, header):
    with pytest.raises(UserError, match=r"row 1, column 3 holds 'ill'.* Give --label that name"):
        read(header + "\n5,6,0\n7,8,1" * 2, "3")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["长度", "一", "длина", "Ü"])
def test_unicode_text_in_any_script(read, name, encoding):
    text = f"{name}\ty\r\n1\t{name}\r\n2\tq\r\n"
    assert content(read(text, encoding=encoding)) == ([[1], [2]], [name, "q"])


@pytest.mark.parametrize("form", ["pixel{0}", "{0}", "pixel_{1}_{2}"])
def test_pixel_columns_are_ordered_by_number(read, form):
    values = np.random.default_rng(0).integers(0, 256, (4, 144))
    table = pd.DataFrame(values, columns=[form.format(at, *divmod(at, 12)) for at in range(144)])
    source = read(table.sort_index(axis=1).assign(label=[0, 1, 0, 1]).to_csv())
    assert np.array_equal(source.parts["train"].x, values.reshape(4, 1, 12, 12))


@pytest.mark.parametrize(("stem", "count", "most"), [("q", 100, 255), ("", 100, 5), ("q", 784, 5)])
def test_answers_to_a_survey_stay_features(read, stem, count, most):
    values = np.random.default_rng(0).integers(1, most + 1, (4, count))
    table = pd.DataFrame(values).add_prefix(stem).assign(label=[0, 1, 0, 1])
    assert np.array_equal(read(table.to_csv()).parts["train"].x, values)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("rosé", "cp1252"), ("кошка", "cp1251"), ("猫", "shift_jis"), ("длина", "utf-16-le")],
)
def test_an_encoding_that_the_file_does_not_state_is_not_guessed(read, name, encoding):
    with pytest.raises(UserError, match=r"not UTF-8 text.* 'CSV UTF-8'"):
        read(f"{name},y\n1,{name}\n2,red", encoding=encoding)


def test_split_and_domain_columns(read):
    source = read("a,y,Split,domain\n1,p,train,art\n2,q,Test,photo\n3,q,val,art\n4,q,train,photo")
    assert content(source) == ([[1], [4]], ["p", "q"])
    assert content(source, "validation") == ([[3]], ["q"])
    assert (source.domain_names, source.parts["test"].domain.tolist()) == (["art", "photo"], [1])


def test_files_named_for_splits_are_matched_by_column(tmp_path):
    (tmp_path / "train.csv").write_text("a,b,y\n1,2,p\n3,4,q")
    (tmp_path / "my_test.csv").write_text("y;b;a\nq;6;5\np;8;7")
    source = read_tables([tmp_path / "my_test.csv", tmp_path / "train.csv"])
    assert content(source) == ([[1, 2], [3, 4]], ["p", "q"])
    assert content(source, "test") == ([[5, 6], [7, 8]], ["q", "p"])
    (tmp_path / "latest.csv").write_text("a,b,y\n1,2,p\n3,4,q")
    with pytest.raises(UserError, match=r"latest\.csv does not say which split"):
        read_tables([*tmp_path.glob("*.csv")])


@pytest.mark.parametrize(
    ("names", "scale", "shape"),
    [
        ([f"pixel{at}" for at in range(64)], 255, (1, 8, 8)),
        (range(784), 255, (1, 28, 28)),
        ([f"pixel_{row}_{column}" for row in range(8) for column in range(9)], 255, (1, 8, 9)),
        (range(64), 1, (1, 8, 8)),
        ([f"{row}x{column}" for row in range(1, 9) for column in range(1, 11)], 1, (1, 8, 10)),
        ([f"{word}{at}" for word in ("age", "size") for at in range(32)], 1, (64,)),
        ([f"f{at}" for at in range(49)], 1, (49,)),
    ],
)
def test_pixel_columns_become_images(read, names, scale, shape):
    values = np.random.default_rng(0).integers(0, 256, (4, len(names)))
    source = read(pd.DataFrame(values / scale, columns=names).assign(label=[0, 1, 0, 1]).to_csv())
    assert np.array_equal(source.parts["train"].x, values.reshape(4, *shape))
    assert any("images" in note for note in source.notes) == (len(shape) == 3)
