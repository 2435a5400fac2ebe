"""What a workbook shows is not always what its cells store."""

import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from calibrant.formats.tables.table import read_table
from tests.support.files import refused, saved, written

EDGES = [["root", "mammal"], ["root", "bird"], ["mammal", "cat"], ["mammal", "dog"]]


def rows_of(folder, content):
    return read_table(saved(folder, "book.xlsx", content), ["parent", "child"]).rows


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def edited(content, *replacements):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            member = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            for before, after in replacements:
                member = member.replace(before, after)
            new.writestr(name, member)
    return file.getvalue()


def test_a_merged_cell_stands_in_each_of_its_rows(tmp_path):
    frame = pd.DataFrame(EDGES, columns=["parent", "child"]).assign(note="x")
    content = written(frame.set_index(["parent", "child"]).to_excel)
    assert [row[:2] for row in rows_of(tmp_path, content)] == EDGES


def test_a_header_merged_over_two_rows_is_one_header(tmp_path):
    book = workbook(["parent", "child"], [], *EDGES)
    book.active.merge_cells("A1:A2")
    book.active.merge_cells("B1:B2")
    assert rows_of(tmp_path, written(book.save)) == EDGES


@pytest.mark.parametrize("stored", [b"<v></v>", b"<v>0</v>"])
def test_a_formula_counts_only_once_it_has_been_calculated(tmp_path, stored):
    content = written(workbook(["parent", "child"], ["root", "=1-1"]).save)
    with refused("unreadable", "cell B2 of book.xlsx"):
        rows_of(tmp_path, edited(content, (b"<v></v>", stored)))
    by_excel = edited(content, (b"<v></v>", b"<v>0</v>"), (b'fullCalcOnLoad="1"', b""))
    assert rows_of(tmp_path, by_excel) == [["root", "0"]]
