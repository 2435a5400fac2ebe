"""Classes, counts and the table reader beneath them."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant.formats.resources.classes import read_counts, read_model
from calibrant.formats.source import Source
from calibrant.formats.tables.delimited import parse_number
from calibrant.formats.tables.table import read_table
from tests.support.files import PETS, refused, saved, written

CLASSES, COUNTS = ("NA", "001", "crème brûlée", "1.0"), [1234567, 5000, 12, 1]
FRAME = pd.DataFrame({"name": CLASSES, "count": COUNTS})
CSV = FRAME.to_csv(index=False)


def read_classes(source):
    found = read_model(source)
    return found.classes, found.counts


def spelt(*counts, separator=","):
    rows = [("name", "count"), *zip(CLASSES, counts, strict=True)]
    return "".join(separator.join(row) + "\n" for row in rows)


FILES = {
    "bom.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel.txt": CSV.replace(",", "\t").encode("utf-16"),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "titled.csv": f"Training counts, March\nBy class\n\n{CSV}\n,\n",
    "spaced.csv": CSV.replace(",", " , ").replace("name", "Class Name").replace("count", "COUNT"),
    "indexed.csv": FRAME.assign(note="a;b").to_csv(),
    "commas.csv": spelt('"1,234,567"', '"5,000"', "12", "1"),
    "points.csv": spelt("1.234.567", "5.000", "12", "1", separator=";"),
    "spaces.csv": spelt("1\u202f234\u202f567", "5 000", "12,0", "1", separator=";"),
    "lakhs.tsv": spelt("12,34,567", "5e3", "12.0", "1", separator="\t"),
    "sheet.xlsx": written(FRAME.to_excel, startrow=2, startcol=1),
    "table.parquet": FRAME.to_parquet(),
    "table.feather": written(FRAME.to_feather),
    "records.json": FRAME.to_json(orient="records"),
    "records.jsonl": FRAME.to_json(orient="records", lines=True),
    "lists.json": {"classes": CLASSES, "counts": COUNTS},
    "mapping.json": {
        "classes": CLASSES,
        "counts": dict(zip(CLASSES[::-1], COUNTS[::-1], strict=True)),
    },
}


@pytest.mark.parametrize("name", FILES)
def test_an_ordinary_file_reads_as_a_clean_one(tmp_path, name):
    source = saved(tmp_path, name, FILES[name])
    classes, counts = read_classes(source)
    assert (classes, counts.tolist()) == (CLASSES, COUNTS)
    assert read_counts(source, CLASSES[::-1]).tolist() == COUNTS[::-1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("counts.json", [5000, 20, 3]),
        ("counts.json", {"counts": [5000.0, 20, 3]}),
        ("counts.json", {"bird": 3, "Cat": 5000, "dog": 20}),
        ("counts.npy", written(np.save, [5000, 20, 3])),
        ("counts.csv", "dog,20\ncat,5000\nbird,3\n"),
        ("counts.csv", "count\n5000\n20\n3\n"),
        ("counts.csv", "name;count\ncat;5.000\ndog;20\nbird;3\n"),
        ("counts.csv", 'name,count\ncat,"5,000"\ndog,20\nbird,3\n'),
        ("counts.csv", "name,count\ncat,5000.000\ndog,20.000\nbird,3.000\n"),
        ("counts.csv", "species,count\ndog,20\ncat,5000\nbird,3\n"),
        ("counts.csv", "name,count\ncat,5000\ndog,20\nbird,3\nTotal,5023\n"),
    ],
)
def test_counts_alone(tmp_path, name, content):
    assert read_counts(saved(tmp_path, name, content), PETS).tolist() == [5000, 20, 3]


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        ("name,count\ncat,5\ndog,0\nbird,3", "bad_count", ["'dog'", "line 3", "is 0"]),
        ("name,count\ncat,5\ndog,\nbird,3", "bad_count", ["'dog'", "missing"]),
        ("name,count\ncat,5\ndog,2.5\nbird,3", "bad_count", ["2.5", "whole"]),
        ("name,count\ncat,5\ndog,lots\nbird,3", "not_a_number", ["line 3, column 'count'"]),
        ("name,count\ncat,5,000\ndog,2\nbird,3", "bad_row", ["Line 2", "quotes"]),
        ("name;count\ncat;5.000\ndog;2.000\nbird;3.000", "ambiguous_number", ["line 2"]),
        ("name,count\ncat,5\ndog,2", "missing_count", ["'bird'"]),
        ("name,count\ncat,5\ndog,2\nbird,3\nfox,1", "unknown_class", ["'fox'"]),
        ("name,count\ncat,5\ndog,2\nbird,3\ncat,1", "duplicate_class", ["'cat'"]),
        ("name,size\ncat,5", "missing_column", ["`count`", "'size'"]),
        ("name,count,Count\ncat,5,6", "duplicate_column", ["'count'"]),
        ("", "no_rows", ["counts.csv"]),
    ],
)
def test_bad_counts_are_refused(tmp_path, content, code, words):
    with refused(code, *words):
        read_counts(saved(tmp_path, "counts.csv", content), PETS)


@pytest.mark.parametrize(
    ("document", "code"),
    [
        ({"classes": ["cat"]}, "bad_classes"),
        ({"classes": ["cat", "cat "]}, "duplicate_class"),
        ({"classes": ["café", "cafe\u0301"]}, "duplicate_class"),
        ({"classes": ["cat", " "]}, "bad_class_name"),
        ({"classes": ["cat", "a\0b"]}, "bad_class_name"),
        ({"classes": ["cat", None]}, "bad_class_name"),
        ({"classes": ["cat", "\ud800"]}, "invalid_json"),
        ({"classes": PETS, "count": [1, 2, 3]}, "unknown_field"),
        ({"classes": PETS, "counts": [1, 2]}, "wrong_count_length"),
        ({"classes": PETS, "counts": [1, 2, True]}, "bad_count"),
        ({"classes": PETS, "counts": [1, 2, float("nan")]}, "bad_count"),
        ({"classes": PETS, "counts": [1, 2, 10**400]}, "bad_count"),
        ('{"classes": ["a", "b"], "classes": ["b", "a"]}', "invalid_json"),
        ("{", "invalid_json"),
    ],
)
def test_bad_models_are_refused(tmp_path, document, code):
    with refused(code):
        read_classes(saved(tmp_path, "model.json", document))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name\nlabel\nname\nclass\n", ("label", "name", "class")),
        ("My classes\n\nname\ncat\ndog\n", ("cat", "dog")),
        ("name,count\ncat,2\ndog,3\nTOTAL,5\n", ("cat", "dog")),
        ("name,count\ncat,2\ndog,3\ntotal,4\n", ("cat", "dog", "total")),
    ],
)
def test_which_rows_are_classes(tmp_path, text, expected):
    assert read_classes(saved(tmp_path, "classes.csv", text))[0] == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "cat\ndog\nbird\n"),
        ("id2label.json", {"2": "bird", "0": "cat", "1": "dog"}),
        ("classes.csv", "id,name\n0,cat\n1,dog\n2,bird\n"),
        ("classes.csv", "id,name\n31,cat\n4,dog\n15,bird\n"),
        ("tab.txt", "0\tcat\n1\tdog\n2\tbird\n"),
        ("tflite.txt", "0 cat\n1 dog\n2 bird\n"),
        ("slim.txt", "0:cat\n1:dog\n2:bird\n"),
        ("printed.txt", "{0: 'cat',\n 1: 'dog',\n 2: \"bird\"}"),
        ("synsets.txt", "n02121808 cat\nn02084071 dog\nn01503061 bird\n"),
        ("config.json", {"dim": 8, "id2label": dict(enumerate(PETS)), "label2id": {"cat": 0}}),
        ("keras.json", {"dog": 1, "bird": 2, "cat": 0}),
        ("imagenet.json", {n: [f"n0000000{n}", name] for n, name in enumerate(PETS)}),
        ("audioset.csv", "index,mid,display_name\n0,/m/a,cat\n1,/m/b,dog\n2,/t/c,bird\n"),
        ("openimages.csv", "/m/01yrx,cat\n/m/0bt9lr,dog\n/m/015p6,bird\n"),
        ("openimages.csv", "LabelName,DisplayName\n/m/01yrx,cat\n/m/0bt9lr,dog\n/m/015p6,bird"),
        ("headed.csv", "Animal,Code\ncat,11\ndog,12\nbird,13\n"),
        ("series.csv", pd.Series(PETS).to_csv()),
        ("bare.csv", "0,cat\n1,dog\n2,bird\n"),
    ],
)
def test_classes_alone(tmp_path, name, content):
    assert read_classes(saved(tmp_path, name, content)) == (PETS, None)


@pytest.mark.parametrize(
    "lines", [("cat", "dog, hound", "bird"), ("name", "address"), ("1 star", "2 stars", "3 stars")]
)
def test_every_line_of_a_text_file_is_a_class(tmp_path, lines):
    assert read_classes(saved(tmp_path, "classes.txt", "\n".join(lines)))[0] == lines


def test_a_skipped_line_that_could_be_a_class_is_named(tmp_path):
    found = read_model(saved(tmp_path, "classes.csv", "cat\n\nlabel\ndog\nbird"))
    assert found.classes == ("dog", "bird") and "'cat'" in found.warnings[0]


def test_the_few_repeated_names_of_a_published_list_are_told_apart(tmp_path):
    names = ["crane", *(f"thing {n}" for n in range(98)), "crane"]
    found = read_model(saved(tmp_path, "imagenet.txt", "\n".join(names)))
    assert found.classes[::99] == ("crane (0)", "crane (99)") and "'crane'" in found.warnings[0]
    with refused("duplicate_class", "'cat'"):
        read_model(saved(tmp_path, "labels.txt", "cat\ndog\ncat"))


def test_the_column_of_names_can_be_named(tmp_path):
    source = saved(tmp_path, "classes.csv", "Latin,English\nfelis,cat\ncanis,dog")
    with refused("missing_column", "'Latin', 'English'"):
        read_model(source)
    assert read_model(source, column="English").classes == ("cat", "dog")


def test_only_a_tag_may_have_no_examples(tmp_path):
    body = {"classes": PETS, "counts": [9, 0, 1]}
    found = read_model(saved(tmp_path, "m.json", {**body, "task": "multilabel"}))
    assert (found.task, found.counts.tolist()) == ("multilabel", [9, 0, 1])
    with refused("bad_count"):
        read_model(saved(tmp_path, "m.json", body))
    with refused("bad_task", "'tags'"):
        read_model(saved(tmp_path, "m.json", {**body, "task": "tags"}))


def test_rows_out_of_step_with_their_indices_are_refused(tmp_path):
    with refused("ambiguous_order", "'class_id'"):
        read_classes(saved(tmp_path, "classes.csv", "class_id,name\n2,bird\n0,cat\n1,dog\n"))


def test_a_class_called_label_is_not_taken_for_a_header(tmp_path):
    with refused("missing_column", "'cat' is a heading or a class"):
        read_classes(saved(tmp_path, "classes.csv", "cat\nlabel\ndog\nbird\n"))


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the export"])
    sheet = book.create_sheet()
    for row in [("Name", "Count"), (7, 1500.0), (2.5, "2,000")]:
        sheet.append(row)
    sheet["A2"].number_format = "000"
    book.save(tmp_path / "classes.xlsx")
    classes, counts = read_classes(Source.of(tmp_path / "classes.xlsx"))
    assert (classes, counts.tolist()) == (("007", "2.5"), [1500, 2000])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,234;0,5\n", [1.234, 0.5]),
        ("a;b\n1.234;0,5\n", [1234, 0.5]),
        ("a;b\n1.234;0.5\n", [1.234, 0.5]),
        ("a,b\n1.234,5\n", [1.234, 5]),
        ('a,b\n"1,234",0.5\n', [1234, 0.5]),
        ("a;b\n1.250,50 €;3 €\n", [1250.5, 3]),
        ("a;b\n1,234;5\n", None),
        ("a;b\n1.234;5\n", None),
        ('a,b\n"1,234",5\n', None),
    ],
)
def test_the_decimal_mark_is_settled_by_the_table_or_not_at_all(tmp_path, text, expected):
    table = read_table(saved(tmp_path, "t.csv", text), "ab")
    if expected:
        assert table.numbers([0, 1]).tolist() == [expected]
    else:
        with refused("ambiguous_number", "line 2, column 'a' of t.csv"):
            table.numbers([0, 1])


@settings(derandomize=True, database=None, max_examples=200)
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([(",", "."), (".", ","), (" ", ","), ("\u00a0", ","), ("’", "."), ("", ",")]),
)
def test_any_locales_spelling_of_a_number(cents, marks):
    group, mark = marks
    text = f"{cents / 100:,.2f}".translate(str.maketrans({",": group, ".": mark}))
    assert parse_number(text, mark) == cents / 100


def test_a_vector_from_write_table_in_r(tmp_path):
    source = saved(tmp_path, "classes.txt", '"x"\n"1" "cat"\n"2" "big dog"\n')
    assert read_model(source).classes == ("cat", "big dog")
