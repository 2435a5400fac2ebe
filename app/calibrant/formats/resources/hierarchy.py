"""A hierarchy from pairs, paths, a column a level, linked records, nested JSON or clusters."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.hierarchy import (
    MOST_TABLED_CLASSES,
    Distance,
    Edge,
    Hierarchy,
    build_latent,
    build_tree,
)
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.names import KEY, Names, caseless, heading, listed, quoted, split_list
from calibrant.formats.resources.classes import COUNT_HEADINGS
from calibrant.formats.source import Source
from calibrant.formats.tables.table import Table, read_document, table_of

Path = tuple[str, ...]
"""The names from a root down to a node."""

_PARENT = ("parent_id", "parent", "parent_name", "hypernym", "is_a")
_GROUP = ("superclass", "supercategory", "group")
_CHILD = ("child", "class", "name", "label", "subclass", "hyponym", "class_name", "label_name")
_CHILDREN = ("child_ids", "children", "subcategory", "subcategories")
_ID = ("id", "node_id", "wnid", "mid", "code")
_HEADINGS = (*_PARENT, *_GROUP, *_CHILD, *_CHILDREN, "path", "from", "to", "source", "target")
_WRAPPERS = {"hierarchy", "taxonomy", "tree", "parents", "classes", "labels", "names"}
_ARROW = re.compile(r"-?>|::")
_LEADING_ID = re.compile(r"^\d+\s[-–]\s")
"""As in Google's product taxonomy: 3237 - Animals & Pet Supplies > Live Animals."""
_IS_A = re.compile(r"(?i)[ \t,]is[ _-]?an?[ \t,]")
_FORMS = (
    "Send `parent,child` edges, one `path` a class such as animal/dog/beagle, a column a level, "
    'records with `id` and `parent_id`, or nested JSON such as {"animal": {"dog": ["beagle"]}}.'
)


def read_hierarchy(
    source: Source, classes: Sequence[str], by: Distance | None = None
) -> tuple[Hierarchy, list[str]]:
    """Read a hierarchy in any of its forms. One whose structure is not understood is refused.

    Args:
        source: The file.
        classes: The model's classes, each of which must have a place.
        by: The distance to use, in place of any that the file names.

    Returns:
        The hierarchy, and a warning for each way in which it differs from the file.
    """
    found = read_document(source, _HEADINGS, tables=False)
    if isinstance(found, Table) and found.delimiter and not found.header:
        lines = [line.strip() for line in source.lines(limits.TABLE_BYTES) if line.strip()]
        if len(found.rows[0]) == 1 or _ARROW.search(lines[-1]) or _IS_A.search(lines[-1]):
            found = lines  # Commas in these are part of a name.
    return hierarchy_of(found, classes, by)


def hierarchy_of(
    document: Any, classes: Sequence[str], by: Distance | None = None
) -> tuple[Hierarchy, list[str]]:
    """As `read_hierarchy`, from parsed JSON or a `Table`."""
    names = Names(classes)
    if is_object := isinstance(document, dict):
        if document.get("by") in get_args(Distance):
            by = by or document["by"]
            document = {key: value for key, value in document.items() if key != "by"}
        if "clusters" in document and "classes" in document:
            return build_latent(_clusters(document, classes), classes, by or "depth"), []
        document = _unwrapped(document, names)
    edges = _respelled(_edges(document, names), names)
    places = {(up, down) for up, down in edges if names.find(down) is not None}
    if not places and isinstance(document, Table) and document.column(*_PARENT) is None:
        raise _unreadable(f"None of the classes {listed(classes)} is in {document.name}.")
    tree, warnings = build_tree(edges, classes, by or "information")
    parents = Counter(up for up, _ in places if up)
    # Flat is where no group has some of the classes but not all. A file may say so outright.
    is_flat = {len(set(level.tolist())) for level in tree.levels} <= {1, len(classes)}
    is_named = not any(KEY.fullmatch(up.rstrip("/").rpartition("/")[2]) for up in parents)
    is_meant = is_named and (is_object or len(classes) == 2) and parents.total() >= len(classes)
    if not parents or (is_flat and not is_meant and len(classes) not in parents.values()):
        raise _unreadable(
            "No group was found above the classes, so the structure was not understood."
        )
    return tree, [*getattr(document, "warnings", ()), *warnings]


def _unwrapped(document: dict[str, Any], names: Names) -> Any:
    """What is under a key such as `edges`, without the labels and lists of names beside it."""
    if len(document) == 1 and document.keys() <= _WRAPPERS.difference(names.names):
        (inner,) = document.values()
        return _unwrapped(inner, names) if isinstance(inner, dict) else inner
    keys = {key for key, value in document.items() if isinstance(value, list | dict)}
    keys = keys - {"classes", "nodes", "warnings", "graph", "info"} or keys & {"nodes"}
    is_wrapped = keys in ({"edges"}, {"links"}, {"paths"}) or (
        keys in ({"nodes"}, {"categories"}) and not _node_name(document, names)
    )
    return document[keys.pop()] if is_wrapped else document


def _edges(document: Any, names: Names) -> list[Edge]:
    match document:
        case Table():
            return _table_edges(document, names)
        case list() if all(isinstance(item, str) for item in document):
            return _edges_of_rows([_split(line, names) for line in document], names)
        case list() if all(isinstance(item, list) and item for item in document):
            rows = [tuple(_name(name) for name in item if name is not None) for item in document]
            return _edges_of_rows(rows, names)
        case list() if all(map(_is_record, document)):
            return _table_edges(table_of(document, "the hierarchy"), names)
        case dict() if document and all(
            _is_record(node, _CHILDREN + _PARENT) for node in document.values()
        ):
            return _edges([{"id": key, **node} for key, node in document.items()], names)
        case dict() if records := _records_of_columns(document, names):
            return _edges(records, names)
        case dict() if _maps_classes_to_text(document, names):
            return _placed([(child, place or "") for child, place in document.items()], names)
        case dict() if not _node_name(document, names) and all(map(_is_names, document.values())):
            below = [(up, _name(down)) for up, downs in document.items() for down in downs]
            return [*((None, up) for up in document), *below]
        case dict() | list():
            return _edges_of_paths(_nested_paths(document, (), names), names)
    raise _unreadable("The JSON is a single value.")


def _table_edges(table: Table, names: Names) -> list[Edge]:
    def cells(*headings: str) -> list[str]:
        return (
            [] if (column := table.column(*headings)) is None else [r[column] for r in table.rows]
        )

    nodes, ids = cells(*_CHILD), cells(*_ID)
    if paths := cells("path"):
        if nodes:
            return _placed(list(zip(nodes, paths, strict=True)), names)
        return _edges(paths, names)
    parents, children, groups = cells(*_PARENT), cells(*_CHILDREN), cells(*_GROUP)
    as_floats = {f"{key}.0": key for key in ids}  # As pandas writes a column that has a blank.
    if as_floats.keys().isdisjoint(ids):
        parents = [as_floats.get(up, up) for up in parents]
    if (parents or children) and (nodes or ids):
        return _linked(nodes or ids, ids, parents, children, names)
    if parents and children:
        return _linked(parents, [], [], children, names)
    rows = table.rows
    if len(rows[0]) == 2 and cells(*COUNT_HEADINGS):
        raise _unreadable(f"{table.name} gives each class a count, not a group.")
    if any(
        names.find(cell) is not None and heading(cell) not in _HEADINGS for cell in table.header
    ):
        rows = [table.header, *rows]  # It was taken for a header because a group is called `group`.
    columns = [
        column
        for column in zip(*rows, strict=True)
        if any(names.find(cell) is not None for cell in column)
        or (len(rows[0]) == 2 and not ids)
        or not all(KEY.fullmatch(cell) for cell in filter(None, column[1:]))
    ]
    if groups and nodes and (len(columns) == 2 or not set(groups).isdisjoint(nodes)):
        return _linked(nodes, [], groups, [], names)
    if len(columns) == 1:
        return _edges(list(columns[0]), names)
    if len(columns) > 2:
        sizes = [len(set(column)) for column in columns if all(column)]
        if sizes not in (sorted(sizes), sorted(sizes)[::-1]) or not (
            all(columns[0]) or all(columns[-1])
        ):
            raise _unreadable(f"The {len(columns)} columns do not run from broad to narrow.")
    return _edges_of_rows([tuple(filter(None, row)) for row in zip(*columns, strict=True)], names)


def _linked(
    nodes: list[str], ids: list[str], parents: list[str], children: list[str], names: Names
) -> list[Edge]:
    """From records that give each node's parent or children, by id or by name."""
    links = {*parents, *(child for cell in children for child in split_list(cell))}
    if ids and not links.isdisjoint(ids):
        if dangling := sorted(links - {*ids, "", "0", "-1", "null", "NULL", "None", "NA"}):
            raise _unreadable(f"No record has the id {listed(dangling)}.")
        times = Counter(nodes)
        nodes = [
            key
            if names.find(key) is not None is names.find(node)
            else node
            if times[node] == 1
            else f"{node} ({key})"
            for key, node in zip(ids, nodes, strict=True)
        ]
        name_of = dict(zip(ids, nodes, strict=True)).get
    else:
        name_of = {link: link for link in links if link}.get
    edges: list[Edge] = [(None, node) for node in nodes if node]
    edges += [(name_of(up), node) for node, up in zip(nodes, parents, strict=False) if node]
    for node, cell in zip(nodes, children, strict=False):
        edges += [(node, name) for child in split_list(cell) if (name := name_of(child))]
    return edges


def _edges_of_rows(rows: list[Path], names: Names) -> list[Edge]:
    """From pairs or paths, which run towards whichever end has more of the classes."""
    rows = [row for row in rows if row]
    ends = [{names.find(row[end]) for row in rows if len(row) > 1} - {None} for end in (0, -1)]
    if len(ends[0]) > len(ends[1]):
        rows = [row[::-1] for row in rows]
    if any(len(row) > 2 for row in rows):
        return _edges_of_paths(rows, names)
    return [(row[0] if len(row) > 1 else None, row[-1]) for row in rows]


def _split(line: str, names: Names) -> Path:
    """The names on a line. A slash in the name of a class at the end, as in T-shirt/top, stays."""
    line = line.strip()
    _check_depth(line.count("/") + line.count(">"))
    limits.within(len(line), 20 * limits.CLASS_NAME_LENGTH, "characters", "a path", "Shorten it.")
    if _ARROW.search(line):
        parts = _ARROW.split(_LEADING_ID.sub("", line))
    elif _IS_A.search(line) and names.find(line) is None:
        parts = _IS_A.split(line)[::-1]
    elif len(words := line.split()) == 2 and "/" not in line and names.find(line) is None:
        parts = words
    else:
        parts = _LEADING_ID.sub("", line).split("/")
        tails = ("/".join(parts[n:]) for n in range(1, len(parts)))
        if tail := next((tail for tail in tails if names.find(tail) is not None), None):
            parts[-1 - tail.count("/") :] = [tail]
    if names.find(line) is not None:  # The class's own name is its path.
        parts[-1] = line
    return tuple(filter(None, map(str.strip, parts)))


def _maps_classes_to_text(document: dict[str, Any], names: Names) -> bool:
    """Whether this gives each class its parent or path, as {"beagle": "dog"} does."""
    values = document.values()
    is_text = all(isinstance(value, str | None) for value in values) and any(values)
    return is_text and any(names.find(key) is not None for key in document)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)


def _is_record(value: Any, keys: Sequence[str] = ()) -> bool:
    """Whether this is a row of a table, such as {"parent": "dog", "child": "beagle"}."""
    if not isinstance(value, dict) or (keys and value.keys().isdisjoint(keys)):
        return False
    scalars = [field for field in value.values() if not _is_names(field)]
    return any(scalars) and not any(isinstance(field, list | dict) for field in scalars)


def _records_of_columns(document: dict[str, Any], names: Names) -> list[dict[str, Any]]:
    """The rows of {"parent": [...], "child": [...]}, as pandas writes; none if it is no table."""
    child = next((key for key in _CHILD if key in document), "")
    ups, downs = (
        dict(enumerate(column)) if isinstance(column, list) else column
        for column in map(document.get, ("parent", child))
    )
    if not isinstance(ups, dict) or not isinstance(downs, dict) or ups.keys() != downs.keys():
        return []
    # In a tree whose groups happen to have these names, some classes stand under `parent` alone.
    if (set(map(str, ups.values())) - set(map(str, downs.values()))).intersection(names.names):
        return []
    return [{"parent": ups[row], "child": downs[row]} for row in ups]


def _node_name(value: dict[str, Any], names: Names) -> str | None:
    """The name of {"name": ..., "children": [...]}, as d3, anytree and Open Images write nodes."""
    fields = {heading(key): field for key, field in value.items() if type(field) in (str, int)}
    found = [
        str(fields[key]) for key in ("name", "labelname", "label", "title", "id") if key in fields
    ]
    return next(
        (name for name in found if names.find(name) is not None), found[0] if found else None
    )


def _placed(places: list[tuple[str, str]], names: Names) -> list[Edge]:
    """From nodes, each with its parent or with a path that leads to it."""
    nodes = {node for node, _ in places}
    if not any(re.search("/|>|::", place) and place not in nodes for _, place in places):
        return [(place or None, node) for node, place in places]
    paths = (
        (node, _split(place + "/" * (">" not in place), Names([node]))) for node, place in places
    )
    return _edges_of_paths((p if p[-1:] == (node,) else (*p, node) for node, p in paths), names)


def _nested_paths(value: Any, above: Path, names: Names) -> Iterator[Path]:
    if value in (None, [], {}):
        yield above
    elif isinstance(value, list):
        for item in value:
            # An object with a name beside other fields is a node whose fields are not known.
            is_group = not isinstance(item, dict) or len(item) == 1 or _node_name(item, names)
            if isinstance(item, list) or not (is_group or str not in map(type, item.values())):
                raise _unreadable(f"The list at {quoted('/'.join(above))} was not understood.")
            yield from _nested_paths(item, above, names)
    elif not isinstance(value, dict):
        yield (*above, _name(value))
    elif (name := _node_name(value, names)) is not None:
        lists = {heading(key): each for key, each in value.items() if isinstance(each, list | dict)}
        below = [lists[key] for key in map(heading, _CHILDREN) if key in lists]
        below = below or [each for each in lists.values() if not _is_names(each)][:1]
        yield from _nested_paths(below and below[0], (*above, name), names)
    else:
        for name, below in value.items():
            yield from _nested_paths(below, (*above, name), names)


def _name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise _unreadable(f"The value {quoted(str(value))} cannot be the name of a node.")
    return str(value)


def _respelled(edges: list[Edge], names: Names) -> list[Edge]:
    """With classes spelled as they were registered. Two spellings of one group are refused."""
    limits.within(len(edges), limits.HIERARCHY_EDGES, "edges", "the hierarchy", "Leave some out.")
    nodes = {node for edge in edges for node in edge if node is not None}
    exact = nodes.intersection(names.names)
    found = {node: names.find(node) for node in nodes - exact}
    claims = Counter(found.values())
    spelling = {
        node: names.names[index]
        for node, index in found.items()
        if index is not None and claims[index] == 1 and names.names[index] not in exact
    }
    edges = [(up and spelling.get(up, up), spelling.get(down, down)) for up, down in edges]
    parent_of, seen = {down: up for up, down in edges if up and up != down}, dict[str, str]()
    # A root is often written as its own parent.
    edges = [(up if up != down or down in parent_of else None, down) for up, down in edges]
    for node in sorted({node for edge in edges for node in edge if node} - exact):
        twin = seen.setdefault(caseless(node).rstrip("."), node)
        places = {parent_of.get(node), parent_of.get(twin)}
        if twin != node and (len(places) == 1 or None in places):
            cause = f"{quoted(twin)} and {quoted(node)} differ only in case or spacing."
            raise InputError("ambiguous_group", cause, "Spell them alike, or give them two names.")
    return edges


def _clusters(document: dict[str, Any], classes: Sequence[str]) -> Vector:
    order, levels = document["classes"], document["clusters"]
    remedy = "Send a tree instead."
    limits.within(len(classes), MOST_TABLED_CLASSES, "classes", "these clusters", remedy)
    if not (
        isinstance(order, list)
        and sorted(map(str, order)) == sorted(classes)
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
    place = {str(name): column for column, name in enumerate(order)}
    return np.array(levels, np.int64).reshape(-1, len(classes))[:, [place[n] for n in classes]]


def _unreadable(cause: str) -> InputError:
    return InputError("bad_hierarchy", cause, _FORMS)


def _edges_of_paths(paths: Iterable[Path], classes: Names) -> list[Edge]:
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

    places, known = list(nodes), set(classes.names)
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
