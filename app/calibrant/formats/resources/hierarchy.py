"""A hierarchy from edges, nested JSON, one path a class, or clusters."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.hierarchy import MOST_TABLED_CLASSES, Distance, Hierarchy
from calibrant.core.adjuster.taxonomy import Edge, build_latent, build_tree
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.documents import read_json
from calibrant.formats.names import Names, quoted
from calibrant.formats.source import Source
from calibrant.formats.tables.table import Table, read_table, table_of

Path = tuple[str, ...]

_PARENT = ("parent", "superclass", "hypernym", "group")
_CHILD = ("child", "class", "name", "label", "subclass", "hyponym")
_WRAPPERS = {"hierarchy", "taxonomy", "tree", "parents"}
_FORMS = (
    "Send `parent,child` edges, one `path` a class such as animal/dog/beagle, or nested JSON "
    'such as {"animal": {"dog": ["beagle", "poodle"]}}.'
)


def read_hierarchy(
    source: Source, classes: Sequence[str], by: Distance | None = None
) -> tuple[Hierarchy, list[str]]:
    """The hierarchy over `classes`, and warnings. `by` overrides any distance that it names."""
    if source.format != "json":
        edges = _table_edges(read_table(source, (*_PARENT, *_CHILD, "path")), classes)
        return build_tree(_respelled(edges, classes), classes, by or "information")
    document = read_json(source)
    if isinstance(document, dict):
        if document.get("by") in get_args(Distance):
            named = document.pop("by")
            by = by or named
        if "clusters" in document and "classes" in document:
            return build_latent(_clusters(document, classes), classes, by or "depth"), []
        document = _unwrapped(document, classes)
    edges = _json_edges(document, classes, source.name)
    return build_tree(_respelled(edges, classes), classes, by or "information")


def _unwrapped(document: dict[str, Any], classes: Sequence[str]) -> Any:
    """What is under a key such as `edges`, without the labels and lists of names beside it."""
    if len(document) == 1 and document.keys() <= _WRAPPERS.difference(classes):
        (inner,) = document.values()
        return _unwrapped(inner, classes) if isinstance(inner, dict) else inner
    keys = {key for key, value in document.items() if isinstance(value, list | dict)}
    keys -= {"classes", "nodes", "warnings"}
    return document[keys.pop()] if keys in ({"edges"}, {"paths"}) else document


def _table_edges(table: Table, classes: Sequence[str]) -> list[Edge]:
    child, path = table.column(*_CHILD), table.column("path")
    width, names = len(table.rows[0]), Names(classes)
    if path is not None and child is not None:
        return _placed([(row[child], row[path]) for row in table.rows], classes)
    if path is not None or width == 1:
        return edges_of_paths([split_path(row[path or 0], names) for row in table.rows], classes)
    if table.header:
        parent, child = table.require(*_PARENT), table.require(*_CHILD)
        return [(row[parent] or None, row[child]) for row in table.rows if row[child]]
    if width > 2:
        raise _unreadable(f"There are {width} columns and no header in {table.name}.")
    return [(parent or None, child) for parent, child in table.rows if child]


def _json_edges(document: Any, classes: Sequence[str], subject: str) -> list[Edge]:
    names = Names(classes)
    match document:
        case list() if all(isinstance(item, str) for item in document):
            return edges_of_paths([split_path(item, names) for item in document], classes)
        case list() if all(isinstance(item, list) and len(item) == 2 for item in document):
            return [(None if up is None else _name(up), _name(down)) for up, down in document]
        case list() if all(isinstance(item, list) and item for item in document):
            return edges_of_paths([tuple(map(_name, item)) for item in document], classes)
        case [dict() as first, *_] if _is_record(first):
            return _table_edges(table_of(document, subject), classes)
        case dict() if rows := _rows_of_columns(document, classes):
            return _table_edges(table_of(rows, subject), classes)
        case dict() if _maps_classes_to_text(document, names):
            return _placed([(child, place or "") for child, place in document.items()], classes)
        case dict() if not _is_node(document) and all(map(_is_list_of_names, document.values())):
            below = [(up, _name(down)) for up, downs in document.items() for down in downs]
            return [*((None, up) for up in document), *below]
        case dict() | list():
            return edges_of_paths(_nested_paths(document, ()), classes)
    raise _unreadable(f"The JSON in {subject} is a single value.")


def _maps_classes_to_text(document: dict[str, Any], classes: Names) -> bool:
    """Whether this gives each class its parent or path, as {"beagle": "dog"} does."""
    values = document.values()
    is_text = all(isinstance(value, str | None) for value in values) and any(values)
    return is_text and any(classes.find(key) is not None for key in document)


def _is_list_of_names(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)


def _is_record(value: dict[str, Any]) -> bool:
    """Whether this is a row of a table, such as {"parent": "dog", "child": "beagle"}."""
    if any(isinstance(field, list | dict) for field in value.values()):
        return False
    return bool({"parent", "path"} & value.keys()) or (len(value) > 1 and not _is_node(value))


def _rows_of_columns(document: dict[str, Any], classes: Sequence[str]) -> list[dict[str, Any]]:
    """The rows of {"parent": [...], "child": [...]}, as pandas writes; none if it is no table."""
    child = next((key for key in _CHILD if key in document), None)
    if child is None or "parent" not in document:
        return []
    ups, downs = (_cells(document[key]) for key in ("parent", child))
    # In a tree whose groups happen to have these names, some classes stand under `parent` alone.
    only_parents = set(map(str, ups.values())) - set(map(str, downs.values()))
    if ups.keys() != downs.keys() or not only_parents.isdisjoint(classes):
        return []
    return [{"parent": ups[row], "child": downs[row]} for row in ups]


def _cells(column: Any) -> dict[Any, Any]:
    if isinstance(column, list):
        return dict(enumerate(column))
    return column if isinstance(column, dict) else {}


def _is_node(value: dict[str, Any]) -> bool:
    """Whether this is {"name": ..., "children": [...]}, as d3 and anytree write."""
    return isinstance(value.get("name"), str | int)


def _placed(places: list[tuple[str, str]], classes: Sequence[str]) -> list[Edge]:
    """From nodes, each with its parent or with a path that leads to it."""
    nodes = {node for node, _ in places}
    if not any("/" in place and place not in nodes for _, place in places):
        return [(place if place not in ("", node) else None, node) for node, place in places]
    paths = []
    for node, place in places:
        path = split_path(place, Names([node]))
        paths.append(path if path[-1:] == (node,) else (*path, node))
    return edges_of_paths(paths, classes)


def _nested_paths(value: Any, above: Path) -> Iterator[Path]:
    if value in (None, [], {}):
        yield above
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, list):
                raise _unreadable(f"There is a list inside a list at {quoted('/'.join(above))}.")
            yield from _nested_paths(item, above)
    elif not isinstance(value, dict):
        yield (*above, _name(value))
    elif _is_node(value):
        yield from _nested_paths(value.get("children"), (*above, _name(value["name"])))
    else:
        for name, below in value.items():
            yield from _nested_paths(below, (*above, name))


def _name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise _unreadable(f"The value {quoted(str(value))} cannot be the name of a node.")
    return str(value)


def _respelled(edges: list[Edge], classes: Sequence[str]) -> list[Edge]:
    """With classes spelled as they were registered, where only spaces or case differ."""
    limits.within(len(edges), limits.HIERARCHY_EDGES, "edges", "the hierarchy", "Leave some out.")
    nodes = {node for edge in edges for node in edge if node is not None}
    names, exact = Names(classes), nodes.intersection(classes)
    found = {node: names.find(node) for node in nodes - exact}
    claims = Counter(found.values())
    spelling = {
        node: classes[index]
        for node, index in found.items()
        if index is not None and claims[index] == 1 and classes[index] not in exact
    }
    return [(up and spelling.get(up, up), spelling.get(down, down)) for up, down in edges]


def _clusters(document: dict[str, Any], classes: Sequence[str]) -> Vector:
    listed, levels = document["classes"], document["clusters"]
    remedy = "Send a tree instead."
    limits.within(len(classes), MOST_TABLED_CLASSES, "classes", "these clusters", remedy)
    if not (
        isinstance(listed, list)
        and sorted(map(str, listed)) == sorted(classes)
        and isinstance(levels, list)
        and all(isinstance(level, list) and len(level) == len(classes) for level in levels)
        and all(type(n) is int and 0 <= n < len(classes) for level in levels for n in level)
    ):
        raise InputError(
            code="bad_hierarchy",
            cause=f"`classes` and `clusters` do not fit the model's {len(classes):,} classes.",
            remedy="List each class once, and for each level the number of each class's cluster.",
        )
    limits.within(len(levels), limits.HIERARCHY_DEPTH, "levels", "the hierarchy", "Send fewer.")
    place = {str(name): column for column, name in enumerate(listed)}
    return np.array(levels, np.int64).reshape(-1, len(classes))[:, [place[n] for n in classes]]


def _unreadable(cause: str) -> InputError:
    return InputError("bad_hierarchy", cause, _FORMS)


"""The names from a root down to a node."""


def split_path(text: str, classes: Names) -> Path:
    """Cut at each slash, except those inside the name of a class at the end, as in T-shirt/top."""
    _check_depth(text.count("/"))
    parts = text.split("/")
    start = next((n for n in range(len(parts)) if classes.find("/".join(parts[n:])) is not None), 0)
    if classes.find(text) is not None:  # The class's own name is its path.
        parts[-1] = text
    elif start:
        parts[start:] = ["/".join(parts[start:])]
    return tuple(filter(None, map(str.strip, parts)))


def edges_of_paths(paths: Iterable[Path], classes: Sequence[str]) -> list[Edge]:
    """Groups of one name in different places stay apart, so `other` can be used more than once."""
    nodes: dict[tuple[int, str], int] = {}
    ends = set()
    for path in paths:
        _check_depth(len(path) - 1)
        node = -1
        for name in path:
            node = nodes.setdefault((node, name), len(nodes))
        ends.add(node)
        limits.within(
            len(nodes), limits.HIERARCHY_EDGES, "nodes", "the hierarchy", "Leave some out."
        )

    places, known = list(nodes), set(classes)
    uses = Counter(name for _, name in places)
    ending = {places[node][1] for node in ends if node >= 0}
    names: list[str] = []
    for node, (parent, name) in enumerate(places):
        if uses[name] == 1 or node in ends or (name in known and name not in ending):
            names.append(name)
        else:
            names.append(
                f"{names[parent].removesuffix('/')}/{name}/" if parent >= 0 else f"{name}/"
            )
            size, most = len(names[-1]), limits.CLASS_NAME_LENGTH * 4
            limits.within(size, most, "characters", "a path", "Shorten its names.")
    return [(names[up] if up >= 0 else None, names[node]) for node, (up, _) in enumerate(places)]


def _check_depth(depth: int) -> None:
    limits.within(depth, limits.HIERARCHY_DEPTH, "levels", "a path", "Merge some of them.")
