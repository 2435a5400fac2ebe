"""Paths such as animal/dog/beagle, as edges between nodes that each have a name of their own."""

from collections import Counter
from collections.abc import Iterable, Sequence

from calibrant import limits
from calibrant.core.taxonomy import Edge
from calibrant.formats.names import Names

Path = tuple[str, ...]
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
