"""Every way of writing a hierarchy gives the same distances, or a refusal that names the cause."""

import json

import numpy as np
import pytest

from calibrant.core.adjuster.hierarchy import hierarchy_document
from calibrant.errors import InputError
from calibrant.formats.resources.hierarchy import read_hierarchy
from calibrant.formats.source import Source
from tests.support.penalties import random_latent, random_tree, table

CLASSES = ("poodle", "cat", "beagle", "bus")
EDGES = [["animal", "dog"], ["animal", "cat"], ["dog", "beagle"], ["dog", "poodle"], ["car", "bus"]]
PATHS = ["animal/dog/beagle", "animal/dog/poodle", "animal/cat", "car/bus"]
IDS = {name: n for n, name in enumerate(("animal", "car", "dog", *CLASSES), 1)}
PARENTS = {child: parent for parent, child in EDGES}
LEVELS = [path.split("/") for path in PATHS]
DEPTHS = [[0, 2, 1, 3], [1, 0, 1, 2], [1, 2, 0, 3], [2, 2, 2, 0]]


@pytest.fixture
def read(tmp_path):
    def read(content, classes=CLASSES, by="depth"):
        path = tmp_path / ("h.csv" if isinstance(content, str) else "h.json")
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return read_hierarchy(Source.of(path), classes, by)

    return read


def lines(*rows):
    return "\n".join(row if isinstance(row, str) else ",".join(row) for row in rows)


def node(name, *children):
    return {"name": name, "children": list(children)}


@pytest.mark.parametrize(
    "content",
    [
        lines("parent,child", *EDGES),
        lines("Our taxonomy", "", "Child,Parent", "animal,", *(edge[::-1] for edge in EDGES)),
        lines("parent,child", *EDGES, *EDGES).replace("beagle", " Beagle "),
        lines(*EDGES),
        lines('"parent" "child"', *(f'"{n}" "{a}" "{b}"' for n, (a, b) in enumerate(EDGES))),
        lines(
            "id,name,parent_id",
            *(f"{n},{k},{float(IDS[PARENTS[k]]) if k in PARENTS else ''}" for k, n in IDS.items()),
        ),
        lines(*PATHS),
        lines("path", *(f"/{path}/" for path in PATHS)),
        lines("class,path", *(f"{path.split('/')[-1]},{path}" for path in PATHS)),
        lines("name,path", *(path.rsplit("/", 1)[::-1] for path in PATHS)),
        lines(*(edge[::-1] for edge in EDGES)),
        lines(*(" ".join(edge) for edge in EDGES)),
        lines(*(f"{down} is_a {up}" for up, down in EDGES)),
        lines(*(f"{up} -> {down}" for up, down in EDGES)),
        lines("source,target", *EDGES),
        lines(*(f"{n} - {' > '.join(path)}" for n, path in enumerate(LEVELS))).replace(
            "car", "a, b"
        ),
        lines(*LEVELS),
        lines(*(f"{n}\xa0– {' > '.join(path)}" for n, path in enumerate(LEVELS))),
        lines(*([str(n), *path] for n, path in enumerate(LEVELS))),
        lines(
            "class,group,realm", "beagle,dog,animal", "poodle,dog,animal", "cat,,animal", "bus,,car"
        ),
        lines(
            "id,name,parent_id", *(f"{n},{k},{IDS.get(PARENTS.get(k), '')}" for k, n in IDS.items())
        ),
        [
            {"id": f"/m/{n}", "name": k, "child_ids": [f"/m/{IDS[d]}" for u, d in EDGES if u == k]}
            for k, n in IDS.items()
        ],
        {n: {"name": k, "parent": IDS.get(PARENTS.get(k))} for k, n in IDS.items()},
        [{"from": up, "to": down} for up, down in EDGES],
        json.loads(
            json.dumps(
                [node("animal", node("dog", "beagle", node("poodle")), "cat"), node("car", "bus")]
            )
            .replace('"name"', '"LabelName"')
            .replace('"children"', '"Subcategory"')
        ),
        EDGES,
        PATHS,
        [path.split("/") for path in PATHS],
        {"paths": PATHS},
        {"edges": EDGES, "name": "ours", "nodes": ["animal", "car"]},
        {"edges": [{"parent": parent, "child": child} for parent, child in EDGES]},
        {"parent": [up for up, _ in EDGES], "child": [down for _, down in EDGES]},
        {
            "child": {row: down for row, (_, down) in enumerate(EDGES)},
            "parent": {row: up for row, (up, _) in enumerate(EDGES)},
        },
        {"hierarchy": EDGES},
        {"hierarchy": {"paths": PATHS}},
        {"tree": {"animal": {"dog": ["beagle", "poodle"], "cat": {}}, "car": "bus"}},
        {"parents": {child: parent for parent, child in EDGES}},
        {child: parent for parent, child in EDGES},
        {path.split("/")[-1]: path for path in PATHS},
        {"animal": ["dog", "cat"], "dog": ["beagle", "poodle"], "car": ["bus"]},
        {"animal": {"dog": ["beagle", "poodle"], "cat": {}}, "car": "bus"},
        {"animal": [{"dog": {"beagle": None, "poodle": None}}, "cat"], "car": ["bus"]},
        [
            node("animal", node("dog", "beagle", node("poodle")), {"name": "cat"}),
            node("car", "bus"),
        ],
    ],
)
def test_each_form_gives_the_same_tree(read, content):
    tree, warnings = read(content)
    assert (table(tree, 4).tolist(), warnings) == (DEPTHS, [])


def test_leaves_that_are_not_classes_change_no_distance(read):
    more, warnings = read([*PATHS, "animal/dog/pug", "plant/oak"], by=None)
    np.testing.assert_array_equal(table(more, 4), table(read(PATHS, by=None)[0], 4))
    assert "'pug'" in warnings[0]


def test_groups_called_parent_and_child_are_not_columns(read):
    tree, _ = read({"parent": ["poodle", "cat"], "child": ["beagle", "bus"]})
    assert table(tree, 4)[0].tolist() == [0, 1, 2, 2]


def test_a_flat_hierarchy_is_pointed_out(read):
    assert "one parent" in read({"thing": CLASSES})[1][0]


@pytest.mark.parametrize(
    ("content", "heading"),
    [
        (lines("top,middle,leaf", *LEVELS), "'middle'"),
        (lines("# Version: 2021", *PATHS), "Version"),
    ],
)
def test_an_unknown_heading_is_not_dropped_silently(read, content, heading):
    tree, [warning] = read(content)
    assert table(tree, 4).tolist() == DEPTHS and heading in warning


def test_a_first_pair_whose_group_is_called_group_is_not_a_header(read):
    tree, _ = read(lines("group,poodle", "group,cat", "other,beagle", "other,bus"))
    assert table(tree, 4)[0].tolist() == [0, 1, 2, 2]


def test_a_class_at_an_inner_node_is_a_member_of_its_own_group(read):
    tree, warnings = read(PATHS, ("dog", "beagle", "cat"), None)
    assert table(tree, 3)[0] == pytest.approx([0, 1, np.log2(3)])
    assert "'dog'" in warnings[-1]


def test_of_several_parents_the_deepest_is_kept_then_the_first(read):
    tree, warnings = read([["car", "beagle"], *EDGES, ["car", "cat"]])
    assert table(tree, 4).tolist() == DEPTHS
    assert "'beagle'" in warnings[0]


def test_groups_of_one_name_stay_apart_and_classes_may_hold_slashes(read):
    classes = ("T-shirt/top", "kilt", "clog", "bag")
    tree, _ = read(
        ["wear/other/T-shirt/top", "wear/other/kilt", "shoes/other/clog", "bag/bag"], classes
    )
    assert table(tree, 4)[0].tolist() == [0, 1, 3, 3]
    assert table(read(PATHS, tuple(PATHS))[0], 4)[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("make", [random_tree, random_latent])
def test_a_reply_can_be_stored_again_for_another_order_of_the_classes(read, make):
    hierarchy = make(np.random.default_rng(0), 12)
    reply = {**hierarchy_document(hierarchy), "warnings": []}
    again, _ = read(reply, hierarchy.classes[::-1], None)
    np.testing.assert_array_equal(table(again, 12)[::-1, ::-1], table(hierarchy, 12))


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        ([*EDGES, ["beagle", "animal"]], "hierarchy_cycle", "'dog' > 'beagle'"),
        ([*EDGES, ["cat", "cat"]], "hierarchy_cycle", "'cat' > 'cat'"),
        (EDGES[:-1], "missing_class", "'bus'"),
        ({}, "missing_class", "'poodle'"),
        (
            lines("parent,child", *(edge[::-1] for edge in EDGES)),
            "hierarchy_upside_down",
            "parents",
        ),
        ([*EDGES, ["0", "car"], *([f"{n + 1}", f"{n}"] for n in range(200))], "too_large", "100"),
        ([*PATHS, "a/" * 200], "too_large", "100"),
        (list(CLASSES), "bad_hierarchy", "not understood"),
        ({"classes": CLASSES}, "bad_hierarchy", "not understood"),
        (
            lines("animal", "  dog", "    beagle", "    poodle", "  cat", "bus"),
            "bad_hierarchy",
            "No group",
        ),
        (
            [{"key": f"k{name}", "name": name, "up": 1.5} for name in CLASSES],
            "bad_hierarchy",
            "not understood",
        ),
        (
            [{"node": "all", "kids": [{"node": n, "kids": []} for n in CLASSES]}],
            "bad_hierarchy",
            "not understood",
        ),
        (
            lines("a,poodle,x", "a,cat,x", "b,beagle,x", "b,bus,y"),
            "bad_hierarchy",
            "broad to narrow",
        ),
        (lines("id,name,parent_id", "1,dog,", "2,poodle,1", "3,cat,9"), "bad_hierarchy", "'9'"),
        (
            lines("parent,child", *EDGES).replace("dog,poodle", "Dog,poodle"),
            "ambiguous_group",
            "'Dog' and 'dog'",
        ),
        ([*EDGES, ["animal.", "fox"]], "ambiguous_group", "'animal.'"),
        ({"animal": [1.5]}, "bad_hierarchy", "1.5"),
        ({"rows": EDGES}, "bad_hierarchy", "'rows'"),
        (7, "bad_hierarchy", "single value"),
        ({"classes": CLASSES, "clusters": [[0, 1]]}, "bad_hierarchy", "4 classes"),
    ],
)
def test_refusals_name_the_cause(read, content, code, words):
    with pytest.raises(InputError) as refused:
        read(content)
    assert refused.value.code == code
    assert words in str(refused.value)


def test_tied_counts_are_not_groups(read):
    with pytest.raises(InputError, match="a count, not a group"):
        read("name,count\nbeagle,5\npoodle,5\ncat,3\nbus,2")
