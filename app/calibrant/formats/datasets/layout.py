"""Which columns of a table hold a dataset's outputs and labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from calibrant.core.outputs import KINDS, Kind
from calibrant.errors import InputError
from calibrant.formats.names import (
    Names,
    Role,
    assign_roles,
    heading,
    ignored,
    is_id,
    listed,
    quoted,
    role_of,
    wanted,
)

_SEPARATOR = re.compile(r"[_.:\s-]+")
_BRACKETED = re.compile(r"(.*?)\s*[(\[](.*)[)\]]")
_NUMBERED = re.compile(r"(\D*?)[_.:\s-]*(\d{1,6})")
_LONGEST_PREFIX = 40
_SCORES = ("logits", "probabilities")


@dataclass(frozen=True, slots=True)
class Layout:
    """Positions of columns. Each kind has one list column, or its columns in class order."""

    outputs: dict[Kind, list[int]]
    labels: int | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Group:
    """Columns that share a prefix, by the class or the number that follows it."""

    prefix: str
    columns: dict[int, list[int]]

    @property
    def ordered(self) -> list[int]:
        return [self.columns[key][0] for key in sorted(self.columns)]

    @property
    def is_a_run(self) -> bool:
        """Whether the numbers count from 0, or from 1 after a prefix, as R's V1, V2 do."""
        start = min(self.columns)
        return start <= bool(self.prefix) and max(self.columns) - start == len(self.columns) - 1


class Layouts:
    """Finds the layout in a header, for one model. `kind` is that of columns which name none."""

    def __init__(self, classes: Sequence[str], kind: Kind | None) -> None:
        self.classes, self.kind = classes, kind
        self._names = Names(classes)

    def score(self, cells: list[str]) -> int:
        """How much a row looks like the header."""
        runs = (group for group in self._by_number(cells) if group.is_a_run)
        sizes = (len(group.columns) for group in (*self._by_class(cells), *runs))
        most = max((size for size in sizes if size > 1), default=0)
        return most + sum(role_of(cell) is not None for cell in cells)

    def find(self, header: Sequence[str], lists: Collection[int] = ()) -> Layout:
        """`lists` are the columns whose cells are lists."""
        scalars = ["" if column in lists else name for column, name in enumerate(header)]
        found = self._spread_outputs(scalars)
        spread = {column for columns in found.values() for column in columns}
        rest = {column: name for column, name in enumerate(header) if column not in spread}
        positions = {name: column for column, name in rest.items()}
        for role, name in assign_roles(rest.values()).items():
            is_binary_score = len(self.classes) == 2 and not wanted(found, None)
            if role == "labels" or positions[name] in lists or is_binary_score:
                found.setdefault(role, [positions[name]])
        if not wanted(found, None):
            found |= self._lone_column(header, lists, found)
        read = {column for columns in found.values() for column in columns}
        return Layout(
            {kind: found[kind] for kind in wanted(found, self.kind)},
            found["labels"][0] if "labels" in found else None,
            ignored((name for column, name in enumerate(header) if column not in read), "columns"),
        )

    def _spread_outputs(self, header: Sequence[str]) -> dict[Role, list[int]]:
        """The outputs that have a column for each class, or for each feature."""
        runs = [group for group in self._by_number(header) if group.is_a_run]
        features = [group for group in runs if self._kind_of(group) == "features"]
        scores = self._score_groups(header, runs)
        found: dict[Role, list[int]] = {}
        for kind in KINDS:
            groups = features if kind == "features" else scores
            if groups := [group for group in groups if self._kind_of(group) == kind]:
                found[kind] = self._only(groups, header, kind)
        return found

    def _score_groups(self, header: Sequence[str], runs: list[_Group]) -> list[_Group]:
        """Candidates for logits or probabilities. Those whose prefix says so outrank the rest."""
        by_class, classes = self._by_class(header), len(self.classes)
        named = [group for group in by_class if len(group.columns) == classes]
        taken = {column for group in named for column in group.ordered}
        numbered = [run for run in runs if len(run.columns) > 1 and taken.isdisjoint(run.ordered)]
        if declared := [g for g in (*named, *numbered) if role_of(g.prefix) in _SCORES]:
            return declared
        in_runs = {column for run in runs for column in run.ordered}
        if any(not in_runs.issuperset(group.ordered) for group in by_class):
            numbered = []  # Where some columns name classes, x1, x2 and x3 are something else.
        fitting = (group for group in (*named, *numbered) if len(group.columns) == classes)
        return [group for group in fitting if self._kind_of(group) in _SCORES]

    def _kind_of(self, group: _Group) -> Role:
        role = None if group.prefix == "class" else role_of(group.prefix)
        return role or self.kind or "logits"

    def _only(self, groups: list[_Group], header: Sequence[str], kind: Kind) -> list[int]:
        groups = [group for group in groups if role_of(group.prefix)] or groups
        groups = [group for group in groups if not group.prefix] or groups
        [group, *others] = groups
        rivals = [each.ordered[0] for each in groups] if others else []
        rivals = rivals or next((found for found in group.columns.values() if len(found) > 1), [])
        if rivals:
            cause = f"The columns {listed(header[c] for c in rivals)} stand for the same thing."
            raise InputError("ambiguous_column", cause, "Remove all but one of them.")
        if kind != "features":
            self._refuse_strays(group, header)
            self._refuse_two_orders(group, header)
        return group.ordered

    def _refuse_strays(self, group: _Group, header: Sequence[str]) -> None:
        """A column like the others, but for no class, means that the file is another model's."""
        own = set(group.ordered)
        others = [name for column, name in enumerate(header) if column not in own]
        if group.prefix:
            strays = [name for name in others if group.prefix in dict(_splits(name))]
            strays = [name for name in strays if not is_id(name) and not role_of(name)]
        else:
            strays = [name for name in others if name.isdigit()]
        if strays:
            cause = f"The model has no class for the column {listed(strays)}."
            raise InputError("wrong_width", cause, f"Its classes are {listed(self.classes)}.")

    def _refuse_two_orders(self, group: _Group, header: Sequence[str]) -> None:
        """Columns 0, 1, 2 may be a library's numbering, or name classes registered as 2, 0, 1."""
        in_file = sorted(group.ordered)
        if group.ordered != in_file and any(
            run.ordered == in_file and run.is_a_run and min(run.columns) == 0
            for run in self._by_number(header)
        ):
            raise InputError(
                code="ambiguous_column",
                cause=f"The columns {listed(header[c] for c in in_file)} could be positions, or "
                f"the names of the classes, which are registered as {listed(self.classes)}.",
                remedy="Put the columns in the registered order, each headed by its class's name.",
            )

    def _lone_column(
        self, header: Sequence[str], lists: Collection[int], found: dict[Role, list[int]]
    ) -> dict[Role, list[int]]:
        """The one list column, whatever it is called, or a binary model's one score."""
        candidates = set(lists) - set(found.get("labels", ()))
        if len(self.classes) == 2 and not candidates:
            for group in (*self._by_class(header), *self._by_number(header)):
                if role_of(group.prefix) == "probabilities" and set(group.columns) == {1}:
                    return {"probabilities": group.ordered}
            candidates = {c for c, name in enumerate(header) if heading(name) == "score"}
        if len(candidates) == 1:
            return {self.kind or "logits": list(candidates)}
        nearest = max(self._by_class(header), key=lambda group: len(group.columns), default=None)
        if not nearest and (named := [name for name in header if role_of(name) in _SCORES]):
            cause = f"The column {quoted(named[0])} does not hold a list of numbers in each row."
            remedy = f"Store a list of {len(self.classes)} there, or a column for each class."
            raise InputError("missing_column", cause, remedy)
        present = nearest.columns if nearest else {}
        missing = (name for number, name in enumerate(self.classes) if number not in present)
        raise InputError(
            code="missing_column",
            cause=f"There is no column for {listed(missing)}; the columns are {listed(header, 8)}.",
            remedy="Head a column with the name of each class, or send one list column called "
            "logits, probabilities or features.",
        )

    def _by_class(self, header: Sequence[str]) -> list[_Group]:
        groups: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for column, name in enumerate(header):
            for prefix, rest in [("", name), *_splits(name)]:
                if (number := self._names.find(rest)) is not None:
                    groups[prefix][number].append(column)
        return [_Group(prefix, dict(columns)) for prefix, columns in groups.items()]

    def _by_number(self, header: Sequence[str]) -> list[_Group]:
        groups: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for column, name in enumerate(header):
            if len(name) < _LONGEST_PREFIX and (match := _NUMBERED.fullmatch(name.strip())):
                groups[heading(match[1])][int(match[2])].append(column)
        return [_Group(prefix, dict(columns)) for prefix, columns in groups.items()]


def _splits(name: str) -> list[tuple[str, str]]:
    """The ways to cut a heading into a prefix and the rest: `prob_cat`, `P(cat)`."""
    cuts = _SEPARATOR.finditer(name, 1, _LONGEST_PREFIX)
    found = [(name[: cut.start()], name[cut.start() + 1 :]) for cut in cuts]
    if name.endswith((")", "]")) and (match := _BRACKETED.fullmatch(name[:1000])):
        found.append((match[1], match[2]))
    return [(heading(prefix), rest) for prefix, rest in found if heading(prefix)]
