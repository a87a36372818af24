"""Dropping columns and rows, one-hot columns, and the preview."""

import json

import pytest
from typer.testing import CliRunner

import labcore
from labcore.cli.data import app
from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.errors import UserError

BIRDS = """name,island,bill,sex,label,split
Ada,Dream,39.1,male,adelie,train
Bo,Biscoe,NA,female,adelie,train
Cy,Biscoe,46.5,None,gentoo,train
Di,Dream,40.3,,adelie,train
Ed,Biscoe,50
Flo,Ross,36.7,male,adelie,test
Gil,Biscoe,48.7,female,gentoo,test
Hal,Biscoe,47.6,male,,test
"""
CHOICES = {"drop": ["name"], "one_hot": ["island", "sex"], "drop_incomplete": True}


@pytest.fixture
def birds(tmp_path):
    (tmp_path / "birds.csv").write_text(BIRDS)
    return tmp_path / "birds.csv"


def stored(split):
    part = getattr(library.open_stored("own"), split)
    return [pytest.approx(row) for row in part.x.tolist()], part.y.tolist()


def test_the_choices_give_these_features_and_are_recorded(birds):
    summary = labcore.add_data(birds, "own", **CHOICES)
    # bill; Biscoe, Dream, Ross; female, male, None
    assert stored("train") == ([[39.1, 0, 1, 0, 0, 1, 0], [46.5, 1, 0, 0, 0, 0, 1]], [0, 1])
    assert stored("test") == ([[36.7, 0, 0, 1, 0, 1, 0], [48.7, 1, 0, 0, 1, 0, 0]], [0, 1])
    assert library.manifest_of("own").options == summary["options"] == CHOICES
    assert "4 of 8 rows were left out as incomplete (rows 3, 5, 6, 9)" in summary["notes"][1]


def test_a_gap_in_a_dropped_column_costs_no_row(birds):
    labcore.add_data(birds, "own", drop="name,island,4", drop_incomplete=True)
    assert stored("train") == ([[39.1], [46.5], [40.3]], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BIRDS, {}, "row 6 has 3 cells.*--drop-incomplete"),
        (BIRDS, {"drop_incomplete": True}, "--drop,.*--one-hot.* are 'name', 'island', 'sex'"),
        ("a,y\n1,p\nNA,q", {}, "row 3.*--drop-incomplete.*--drop"),
        ("a,y\nred,p\n,q", {"one_hot": ["a"]}, "row 3, column 'a' has no value.*--drop-incomplete"),
        (
            "a,b,y\n1,,p\n2,,q",
            {"drop_incomplete": True},
            "No row is left.* 2 in column 'b'.*--drop",
        ),
        ("a,b,y\n1,2,p\n2,3,q", {"drop": ["c"]}, "no column 'c'. Give --drop"),
        ("a,y\n1,p\n2,q", {"drop": ["y"], "label": "y"}, "two uses"),
        ('a,y,note\n1,p,"x\n2,q,y\n3,q,z', {"drop": ["note"]}, "swallows the next rows"),
    ],
)
def test_a_refusal_names_its_cure(birds, text, options, message):
    birds.write_text(text)
    with pytest.raises(UserError, match=message):
        add_dataset(birds, "own", **options)


def test_tables_for_splits_share_their_one_hot_features(tmp_path):
    (tmp_path / "train.csv").write_text("key,colour,size,y\n7,red,S,p\n8,blue,L,q")
    (tmp_path / "test.csv").write_text("size,y,colour\nS,p,red\nS,q,red")
    add_dataset(tmp_path, "own", drop=["1"], one_hot=["colour", "3"])
    assert stored("train") == ([[0, 1, 0, 1], [1, 0, 1, 0]], [0, 1])
    assert stored("test") == ([[0, 1, 0, 1]] * 2, [0, 1])


def test_a_preview_shows_what_is_then_stored(birds):
    words = ["add", str(birds), "--name", "own", "--drop", "name", "--one-hot", "island,sex"]
    words.append("--drop-incomplete")
    shown = CliRunner().invoke(app, [*words, "--preview"]).stdout
    preview = json.loads(CliRunner().invoke(app, [*words, "--preview", "--json"]).stdout)
    assert labcore.add_data(birds, "own", preview=True, **CHOICES)["counts"] == preview["counts"]
    assert not library.names()
    assert ["island=Dream", "1", "0"] in [line.split() for line in shown.splitlines()]
    assert preview.pop("features")[:2] == ["bill", "island=Biscoe"]
    assert preview.pop("counts") == {"train": [1, 1], "test": [1, 1]}
    assert json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout) == preview


def test_a_lost_class_and_two_spellings_are_noted(birds):
    birds.write_text("a,sex,y\n" + "1,male,p\n2,Male,q\n" * 2 + ",male,r")
    notes = " ".join(add_dataset(birds, "own", one_hot=["sex"], drop_incomplete=True).notes)
    assert "no complete row has the label 'r'" in notes and "'Male' and 'male' were kept" in notes
