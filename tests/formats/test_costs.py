"""Every way of writing costs gives the same table, or a refusal that names the cause."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant.core.adjuster.costs import costs_document
from calibrant.core.adjuster.hierarchy import hierarchy_document
from calibrant.errors import InputError
from calibrant.formats.resources.costs import read_costs
from calibrant.formats.resources.hierarchy import read_hierarchy
from calibrant.formats.source import Source
from tests.support.penalties import names, random_dense, random_sparse, table

CLASSES = ("dog", "cat", "bird")
MATRIX = [[0, 1, 1], [1, 0, 2.5], [9, 1, 0]]
SQUARE = "true,dog,cat,bird\ndog,0,1,1\ncat,1,0,2.5\nbird,9,1,0"
PAIRS = "true,predicted,cost\ncat,bird,2.5\nbird,dog,9"
TRIPLES = [["cat", "bird", 2.5], ["bird", "dog", 9]]
ENTRIES = [dict(zip(("true", "predicted", "cost"), each, strict=True)) for each in TRIPLES]


@pytest.fixture
def read(tmp_path):
    def read(content, classes=CLASSES, default=None):
        path = tmp_path / ("c.csv" if isinstance(content, str) else "c.json")
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return read_costs(Source.of(path), classes, default)

    return read


@pytest.mark.parametrize(
    "content",
    [
        SQUARE,
        ",bird,dog,cat\ncat,2.5,1,\nbird,,9,1\ndog,1,,1",
        ",true,dog,cat,bird\n0,dog,0,1,1\n1,cat,1,0,2.5\n2,bird,9,1,0",
        "Costs\n\nTrue;Dog;Cat;Bird\ndog;0;1;1\ncat;1;0;2,5\nbird;9;1;0",
        "predicted,dog,cat,bird\ndog,0,1,9\ncat,1,0,1\nbird,1,2.5,0",
        "true,dog,cat,bird,Remarks\ndog,0,1,1,agreed in May\ncat,1,0,2.5,\nbird,9,1,0,",
        "cat,dog,bird\n0,1,2.5\n1,0,1\n1,9,0",
        "0,1,1\n1,0,2.5\n9,1,0",
        PAIRS,
        "Cost,Predicted,Actual\n2.5,bird,cat\n9,dog,bird\n1,*,*",
        MATRIX,
        {"matrix": MATRIX},
        {"classes": CLASSES[::-1], "costs": np.array(MATRIX)[::-1, ::-1].tolist()},
        ENTRIES,
        TRIPLES,
        {"default": 1, "entries": ENTRIES},
        {"cat": {"bird": 2.5}, "bird": {"dog": 9}},
        [
            {"true": name, **dict(zip(CLASSES, row, strict=True))}
            for name, row in zip(CLASSES, MATRIX, strict=True)
        ],
    ],
)
def test_each_form_gives_the_same_table(read, content):
    costs, warnings = read(content)
    assert (table(costs, 3).tolist(), warnings) == (MATRIX, [])


@pytest.mark.parametrize(
    "content",
    [
        "true,dog,review,cat,bird\ndog,0,.5,1,1\ncat,1,.5,0,2.5\nbird,9,.5,1,0",
        f"{PAIRS}\n*,review,0.5",
        f"{PAIRS}\ndog,review,0.5\ncat,review,0.5\nbird,review,0.5",
        {"entries": ENTRIES, "actions": {"review": 0.5}},
        {"matrix": MATRIX, "actions": {"review": 0.5}},
        {"matrix": [[*row, 0.5] for row in MATRIX], "actions": ["review"]},
    ],
)
def test_actions_come_after_the_classes(read, content):
    costs, warnings = read(content)
    assert table(costs, 3).tolist() == [[*row, 0.5] for row in MATRIX]
    assert costs.actions == ("review",)
    assert "'review'" in warnings[0]


def test_a_default_a_diagonal_and_classes_named_like_headings(read):
    costs, _ = read(f"{PAIRS}\ndog,dog,0.25", default=3)
    assert table(costs, 3).tolist() == [[0.25, 3, 3], [3, 0, 2.5], [9, 3, 0]]
    for content in ("true,false,true\ntrue,7,0\nfalse,0,1", "true,predicted,cost\ntrue,false,7"):
        assert table(read(content, ("true", "false"))[0], 2).tolist() == [[0, 7], [1, 0]]
    numbered = "true,1,0\n0,7,0\n1,0,1"
    assert table(read(numbered, ("0", "1"))[0], 2).tolist() == [[0, 7], [1, 0]]


@pytest.mark.parametrize(
    "content",
    [
        {"matrix": [[0, 30], [0, 30]], "per_amount": [[0, 0], [0.5, 0]]},
        {"classes": ["yes", "no"], "matrix": [[30, 0], [30, 0]], "per_amount": [[0, 0.5], [0, 0]]},
        "true,predicted,cost,per_amount\nno,yes,30,\nyes,yes,30,0\nyes,no,0,0.5",
    ],
)
def test_costs_that_depend_on_the_amount(read, content):
    costs, warnings = read(content, ("no", "yes"))
    assert (table(costs.at(100.0), 2).tolist(), warnings) == ([[0, 30], [50, 30]], [])
    again, _ = read(dict(costs_document(costs, ("no", "yes"))), ("no", "yes"))
    assert again.per_amount.tolist() == [[0, 0], [0.5, 0]]


def test_per_amount_may_stand_alone_and_leave_actions_out(read):
    costs, _ = read({"per_amount": MATRIX, "actions": {"review": 3}})
    assert table(costs.at(2.0), 3).tolist() == [[*(2 * c for c in row), 3] for row in MATRIX]


def test_rewards_are_pointed_out(read):
    assert "rewards" in read((np.eye(3) + 0.1).tolist())[1][0]


@pytest.mark.parametrize("make", [random_dense, random_sparse])
def test_a_reply_can_be_stored_again(read, make):
    costs = make(np.random.default_rng(0), 6)
    again, _ = read({**costs_document(costs, names(6)), "warnings": []}, names(6))
    np.testing.assert_array_equal(table(again, 6), table(costs, 6))


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (SQUARE.replace("cat,bird\n", "cat,brid\n"), "missing_class", "no column for 'bird'"),
        (SQUARE.rpartition("\n")[0], "missing_class", "no row for 'bird'"),
        (SQUARE.replace("\ncat", "\ndog"), "duplicate_cost", "'dog'"),
        (SQUARE.replace("2.5", ""), "bad_cost", "'bird' for a true 'cat' is missing"),
        (SQUARE.replace("2.5", "-2"), "bad_cost", "is -2"),
        ([[0, 1, 1], [1, 0, 1], [1, 10**400, 0]], "bad_cost", "is inf"),
        (PAIRS.replace("cat,bird", "cat,brid"), "unknown_class", "'brid'"),
        (PAIRS.replace("cat,bird", "cta,bird"), "unknown_class", "'cta'"),
        (f"{PAIRS}\ncat,,3", "bad_costs", "line 4, column 'predicted'"),
        (f"{PAIRS}\ncat,dog,NA", "bad_cost", "is missing"),
        (f"{PAIRS}\ncat,bird,3", "duplicate_cost", "2 times"),
        ({"entries": ENTRIES, "default": -1}, "bad_cost", "default"),
        ([[0, 1], [1, 0]], "wrong_shape", "2 by 2"),
        ([[0, 1, 1], [1, 0]], "bad_costs", "rows of 2"),
        ({"matirx": MATRIX}, "bad_costs", "'matirx'"),
        ({"matrix": MATRIX, "per_amount": [[0, 1], [1, 0]]}, "wrong_shape", "2 by 2"),
        ({}, "bad_costs", "no costs"),
    ],
)
def test_refusals_name_the_cause(read, content, code, words):
    with pytest.raises(InputError) as refused:
        read(content)
    assert refused.value.code == code
    assert words in str(refused.value)


WORDS = st.sampled_from(
    [
        *CLASSES,
        *("", "*", "a/dog", "matrix", "entries", "default", "defaults", "actions", "classes"),
        *("true", "predicted", "cost", "edges", "paths", "parent", "child", "path", "name"),
        *("children", "clusters", "by"),
    ]
)
DOCUMENTS = st.recursive(
    WORDS | st.sampled_from([None, True, 0, 1, -1, 0.5, float("nan"), 10**400, list(CLASSES)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(DOCUMENTS)
def test_any_json_is_read_or_refused(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(document))
    for reader, write in (
        (read_costs, lambda costs: costs_document(costs, CLASSES)),
        (read_hierarchy, hierarchy_document),
    ):
        try:
            part, _ = reader(Source.of(path), CLASSES)
        except InputError as error:
            assert error.cause and error.remedy
        else:
            assert np.isfinite(table(part, 3)).all()
            assert write(part)["classes"] == CLASSES
