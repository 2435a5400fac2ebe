"""Which columns of a table, or arrays of a file, hold a dataset's outputs, labels and row columns.

Only headings are looked at here. `Layouts.columns` records the result, for a dry run to show.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from calibrant.core.outputs import KINDS, Kind, Task
from calibrant.errors import InputError
from calibrant.formats.datasets.labels import LabelsAre
from calibrant.formats.names import Column, Names, heading, is_id, listed, quoted, role_of

SEGMENT = "segment_"
"""What the name of a segment's array starts with."""

_SEPARATOR = re.compile(r"[_.:=\s-]+")
_BRACKETED = re.compile(r"(.*?)\s*[(\[](?:.*=)?(.*)[)\]]")
_NUMBERED = re.compile(r"(\D*?)[_.:\s-]*(\d{1,6})")
_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?")
_SUFFIX = re.compile(r"(?i)[_.\s-](pred(ict(ion|ed_proba))?|logits?|prob(s|as?|ability)?|scores?)$")
_KIND_WORDS = {
    "logits": re.compile("logit|logprob|logodds"),
    "probabilities": re.compile("prob(?!lem|e$)"),
    "scores": re.compile("score|confidence|pred"),
}
_NEGATIVE = re.compile(r"(?i)(?<![^\W_])(no|not|non|neg|negative|false|0)(?![^\W_])|\D0$")
_LONGEST_PREFIX = 40


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """What a dataset's files cannot say for themselves: the query parameters of an upload.

    Example:
        >>> options = ReadOptions("probabilities", labels="Churn", segments=("country",))
    """

    kind: Kind | None = None
    """The kind of outputs whose name gives none."""
    labels_are: LabelsAre | None = None
    labels: str | None = None
    """The column or array of true labels. `weights`, `groups` and `amounts` name theirs."""
    outputs: tuple[str, ...] = ()
    """One column of lists, a binary model's one score, or a column for each class."""
    weights: str | None = None
    groups: str | None = None
    amounts: str | None = None
    segments: tuple[str, ...] = ()
    out_of_scope: str | int | None = None
    """The label of rows that belong to no class."""


NO_OPTIONS = ReadOptions()


@dataclass(slots=True)
class Layout:
    """Positions of columns. Each kind has one list column, or its columns in class order."""

    outputs: dict[Kind, list[int]]
    others: dict[str, list[int]] = field(default_factory=dict)
    """Labels, predicted labels and row columns. Labels may have a column of flags a class."""
    warnings: list[str] = field(default_factory=list)
    is_undeclared: bool = False
    """Whether the `logits` are called only scores, so that they may be probabilities."""
    is_first_class: bool = False
    """Whether a binary model's one score is that of its first class, not its second."""

    @property
    def numbers(self) -> dict[str, list[int]]:
        """The columns that hold numbers."""
        found = {**self.others, **{str(kind): c for kind, c in self.outputs.items()}}
        return {role: c for role, c in found.items() if role in (*KINDS, "weights", "amounts")}

    @property
    def categories(self) -> list[int]:
        """The columns that may hold text."""
        numbers = self.numbers
        return sorted(
            {c for role, each in self.others.items() if role not in numbers for c in each}
        )


@dataclass(frozen=True, slots=True)
class _Group:
    """Columns that share a prefix, by the class or the number that follows it."""

    prefix: str
    columns: dict[int, list[int]]

    @property
    def ordered(self) -> list[int]:
        return [self.columns[key][0] for key in sorted(self.columns)]

    @property
    def role(self) -> str | None:
        return None if self.prefix == "class" else _role_by_words(self.prefix)

    @property
    def is_a_run(self) -> bool:
        """Whether the numbers count from 0, or from 1 after a prefix, as R's V1, V2 do."""
        start = min(self.columns)
        return start <= bool(self.prefix) and max(self.columns) - start == len(self.columns) - 1


class Layouts:
    """Finds the layout in a header, for one model.

    Args:
        classes: The model's classes, in order.
        options: What the caller said of the file, or only the kind of its outputs.
        task: The model's task.

    Example:
        >>> Layouts(["cat", "dog"], None).find(["p_dog", "p_cat", "label"]).outputs
        {'probabilities': [1, 0]}
    """

    def __init__(
        self, classes: Sequence[str], options: ReadOptions | Kind | None, task: Task = "multiclass"
    ) -> None:
        self.options = options if isinstance(options, ReadOptions) else ReadOptions(options)
        self.classes, self.task, self.names = classes, task, Names(classes)
        self._exact = frozenset(classes)
        self.is_binary = len(classes) == 2 and task == "multiclass"
        self.columns: list[Column] = []
        """The last header that was looked at, with the roles that were found in it."""

    def score(self, cells: list[str]) -> int:
        """How much a row looks like the header."""
        cells = [cell for cell in cells if not _DECIMAL.fullmatch(cell) or cell in self._exact]
        runs = (group for group in self._by_number(cells) if group.is_a_run)
        sizes = (len(group.columns) for group in (*self._by_class(cells), *runs))
        most = max((size for size in sizes if size > 1), default=0)
        named = {self.options.labels, *",".join(self.options.outputs).split(",")} - {""}
        return most + sum(cell in named or role_of(cell) is not None for cell in cells)

    def find(self, header: Sequence[str], lists: Collection[int] = ()) -> Layout:
        """The layout of a table. `lists` are the columns whose cells are lists."""
        found = self._named(header)
        is_named = bool(self.options.outputs)
        scalars = _without(header, [*found.values(), lists])
        for role, columns in self._column_groups(scalars).items():
            if role in ("labels", "features") or not is_named:
                found.setdefault(role, columns)
        has_score = any(role_of(name) in _KIND_WORDS for name in _without(scalars, found.values()))
        is_numbered = "unnamed" in found and self.names.find(header[found["unnamed"][0]]) is None
        if self.is_binary and has_score and is_numbered:  # Then x1 and x2 are inputs.
            del found["unnamed"]
        _by_heading(header, found, ("labels", "weights"))
        of_lists = [name if column in lists else "" for column, name in enumerate(header)]
        _by_heading(of_lists, found, ("features",) if is_named else KINDS)
        if found.keys().isdisjoint(("logits", "probabilities", "scores", "unnamed")):
            found |= self._lone_column(_without(header, found.values()), lists, found)
        rest = enumerate(_without(header, found.values()))
        if predicted := [c for c, name in rest if role_of(name) in ("predicted", "labels")]:
            found["predicted"] = predicted[:1]
        layout = self._layout(header, found, "columns")
        is_pycaret = "Label" in header and any(name.startswith("Score_") for name in header)
        if is_pycaret and layout.warnings and not self.options.labels:
            cause = f"In PyCaret's tables `Label` is the prediction; {_all_columns(header)}."
            raise InputError("ambiguous_column", cause, "Name the true labels with labels=COLUMN.")
        kind, [column, *others] = next(iter(layout.outputs.items()))
        if self.is_binary and kind != "features" and not others and column not in lists:
            self._settle_class(layout, kind, column)
        return layout

    def find_arrays(self, names: Sequence[str]) -> Layout:
        """The layout of a file that holds arrays by name."""
        found = self._named(names)
        outputs = ("features",) if self.options.outputs else KINDS
        _by_heading(names, found, (*outputs, "labels", "weights", "groups", "amounts"))
        rest = {c: name for c, name in enumerate(_without(names, found.values())) if name}
        found |= {name: [c] for c, name in rest.items() if name.startswith(SEGMENT)}
        if found.keys().isdisjoint((*KINDS, "scores")):
            spare = [c for c, name in rest.items() if not is_id(name) and name not in found]
            scores = [c for c in spare if role_of(names[c]) in ("scores", "predicted")]
            if len(scores := scores or (spare if self.options.kind else [])) != 1:
                raise InputError(
                    code="missing_outputs",
                    cause="There are no `logits`, `probabilities` or `features`"
                    + (f" among {listed(names, 12)}." if names else "."),
                    remedy="Name the arrays, as in np.savez(path, logits=z, labels=y), or say "
                    "which they are with outputs=NAME and labels=NAME.",
                )
            found["unnamed"] = scores
        layout = self._layout(names, found, "arrays")
        layout.is_undeclared = False
        return layout

    def find_unheaded(self, width: int) -> Layout:
        """The layout of a table with no header. Its columns are called column1, column2, ..."""
        header = [f"column{number + 1}" for number in range(width)]
        found = self._named(header)
        if not self.options.outputs:
            found["unnamed"] = [
                c for c, name in enumerate(_without(header, found.values())) if name
            ]
        return self._layout(header, found, "columns")

    def _named(self, header: Sequence[str]) -> dict[str, list[int]]:
        """The columns that the caller named outright."""
        self.columns = [Column(name) for name in header]
        options, known, times = self.options, Names(header), Counter(header)

        def position(name: str) -> int:
            if (column := known.find(name)) is None or times[header[column]] > 1:
                cause = f"There is no one column {quoted(name)}; {_all_columns(header)}."
                raise InputError("missing_column", cause, "Name one of those, as it is spelled.")
            return column

        def split(names: Sequence[str]) -> list[str]:
            return [one for name in names for one in ([name] if name in times else name.split(","))]

        roles = ("labels", "weights", "groups", "amounts")
        found = {role: [position(name)] for role in roles if (name := getattr(options, role))}
        found |= {SEGMENT + name.strip(): [position(name)] for name in split(options.segments)}
        if columns := list(map(position, split(options.outputs))):
            if len({*columns, *found.get("labels", ())}) < len(columns) + ("labels" in found):
                cause = "A column is named twice among the outputs and the labels."
                raise InputError("ambiguous_column", cause, "Name each column once.")
            own = _without(header, [set(range(len(header))).difference(columns)])
            by_class = (g.ordered for g in self._by_class(own) if len(g.columns) == len(columns))
            roles_named = {_role_by_words(header[column]) for column in columns}
            role = roles_named.pop() if len(roles_named) == 1 else None
            found[options.kind or (role if role in KINDS else "scores")] = next(by_class, columns)
        return found

    def _layout(self, header: Sequence[str], found: dict[str, list[int]], what: str) -> Layout:
        """Of logits and probabilities it keeps the logits, unless the options say otherwise."""
        wanted = self.options.kind
        is_scores = "scores" in found or ("unnamed" in found and "predicted" in found)
        spare = [found.pop(role) for role in ("scores", "unnamed") if role in found]
        if is_unnamed := bool(spare) and found.keys().isdisjoint(("logits", "probabilities")):
            found.setdefault(wanted or "logits", spare[0])
        if "logits" in found and "probabilities" in found:
            del found["logits" if wanted == "probabilities" else "probabilities"]
        outputs = {kind: found[kind] for kind in KINDS if kind in found}
        others = {role: columns for role, columns in found.items() if role not in outputs}
        layout = Layout(outputs, others, is_undeclared=is_unnamed and is_scores and not wanted)
        for role, columns in found.items():
            names: Sequence[str | None] = [None] * len(columns)
            if role in ("logits", "probabilities", "labels") and len(columns) == len(self.classes):
                names = self.classes
            for column, name in zip(columns, names, strict=True):
                self.columns[column] = Column(header[column], role, name)
        passed_over = (None,) if "labels" in found else (None, "predicted")
        unread = [c.name for c in self.columns if c.role in passed_over and not is_id(c.name)]
        if unread:
            hint = "" if "labels" in found else " If one holds the labels, say labels=NAME."
            layout.warnings.append(f"These {what} were not read: {listed(unread)}.{hint}")
        if "weights" not in found and (name := {heading(n): n for n in unread}.get("weight")):
            layout.warnings.append(
                f"{quoted(name)} could be anything, so it was not read. If it holds sample "
                f"weights, call it `weights` or `sample_weight`, or say weights={name}."
            )
        return layout

    def _settle_class(self, layout: Layout, kind: Kind, column: int) -> None:
        """Settle which class a binary model's one column of numbers is the score of."""
        name = self.columns[column].name
        named = {key for group in self._by_class([name]) for key in group.columns}
        if not named and not role_of(name) and not self.options.outputs and "1" not in name:
            layout.warnings.append(f"{quoted(name)} is read as that of {quoted(self.classes[1])}.")
        layout.is_first_class = named == {0}
        self.columns[column] = Column(name, kind, self.classes[not layout.is_first_class])

    def _column_groups(self, header: Sequence[str]) -> dict[str, list[int]]:
        """By role, the columns of which there is one for each class, or for each feature."""
        by_class, classes = self._by_class(header), len(self.classes)
        runs = [group for group in self._by_number(header) if group.is_a_run]
        named = [group for group in by_class if len(group.columns) == classes]
        taken = {column for group in named for column in group.ordered}
        in_runs = {column for run in runs for column in run.ordered}
        # Where some columns name classes, x1, x2 and x3 are something else.
        names_some = any(not in_runs.issuperset(group.ordered) for group in by_class)
        by_role: dict[str, list[_Group]] = defaultdict(list)
        for group in named:
            by_role[group.role or "unnamed"].append(group)
        for run in runs:
            role, size = run.role or "unnamed", len(run.columns)
            if role == "features" or (role == "unnamed" and self.options.kind == "features"):
                by_role["features"] = [
                    *(g for g in by_role["features"] if g.prefix != run.prefix),
                    run,
                ]
            elif taken.isdisjoint(run.ordered):
                fits = size == classes and not (names_some and role == "unnamed")
                by_role[role] += [run] if fits or (role in KINDS and size > 1) else []
        has_kind = by_role["logits"] or by_role["probabilities"] or self.options.outputs
        if self.task == "multilabel" and (has_kind or by_role["scores"]):
            by_role["labels"] = by_role["labels"] or [g for g in by_role["unnamed"] if not g.prefix]
        roles = [] if self.options.outputs else ["logits", "probabilities"]
        roles += [] if has_kind else ["scores" if by_role["scores"] else "unnamed"]
        # A column of labels outranks columns of flags, which may be a table's dummy variables.
        roles += [] if any(role_of(name) == "labels" for name in header) else ["labels"]
        return {r: self._only(by_role[r], header) for r in (*roles, "features") if by_role[r]}

    def _only(self, groups: list[_Group], header: Sequence[str]) -> list[int]:
        [group, *others] = groups = [group for group in groups if not group.prefix] or groups
        rivals = [each.ordered[0] for each in groups] if others else []
        rivals = rivals or next((found for found in group.columns.values() if len(found) > 1), [])
        if rivals:
            cause = f"The columns {listed(header[c] for c in rivals)} stand for the same thing."
            raise InputError("ambiguous_column", cause, "Remove one, or say outputs=COLUMN,...")
        if group.role != "features" and self.options.kind != "features":
            self._refuse_strays(group, header)
            self._refuse_two_orders(group, header)
        return group.ordered

    def _refuse_strays(self, group: _Group, header: Sequence[str]) -> None:
        """A column like the others, but for no class, means that the file is another model's."""
        others = [name for name in _without(header, [group.ordered]) if not is_id(name)]
        if group.prefix:
            strays = [n for n in others if group.prefix in dict(_splits(n)) and not role_of(n)]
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
        self, header: Sequence[str], lists: Collection[int], found: Collection[str]
    ) -> dict[str, list[int]]:
        """A binary model's one score, or the one list column, whatever it is called."""
        if self.is_binary:
            of_class = {
                c for group in self._by_class(header) if group.prefix for c in group.ordered
            }
            of_class |= {
                c for g in self._by_number(header) if g.prefix for c in g.columns.get(1, ())
            }
            ranked: dict[tuple[bool, bool, str], list[int]] = defaultdict(list)
            for column, name in enumerate(header):
                role = _role_by_words(name) or _role_by_words(re.sub(r"[\W_].*|1$", "", name))
                is_sure = column in of_class or role_of(name) is not None
                is_likely = role in ("logits", "probabilities") and not _NEGATIVE.search(name)
                if column not in lists and role in _KIND_WORDS and (is_sure or is_likely):
                    is_last = role_of(name) == "predicted"
                    ranked[is_last or not is_sure, is_last, role].append(column)
            for key in sorted(ranked, key=lambda key: (key[1], key[2] != self.options.kind, key))[
                :1
            ]:
                return {key[2]: _one_of(header, ranked[key], "outputs")}
        if "features" in found:
            return {}
        if len(candidates := [column for column in lists if header[column]]) == 1:
            return {"scores" if role_of(header[candidates[0]]) else "unnamed": candidates}
        nearest = max(self._by_class(header), key=lambda group: len(group.columns), default=None)
        present = nearest.columns if nearest else {}
        missing = listed(name for number, name in enumerate(self.classes) if number not in present)
        cause = f"There is no column for {missing}"
        if not nearest and (named := [n for n in header if role_of(n) in _KIND_WORDS]):
            cause = f"The column {quoted(named[0])} does not hold a list with every class's score"
        raise InputError(
            code="missing_column",
            cause=f"{cause}; {_all_columns([column.name for column in self.columns])}.",
            remedy="Head a column with the name of each class, or say which columns to read with "
            "outputs=COLUMN,... and labels=COLUMN.",
        )

    def _by_class(self, header: Sequence[str]) -> list[_Group]:
        return _grouped(header, lambda name: [("", name), *_splits(name)], self.names.find)

    def _by_number(self, header: Sequence[str]) -> list[_Group]:
        def splits(name: str) -> Iterator[tuple[str, str]]:
            stem, suffix = _without_suffix(name.strip())
            if len(stem) < _LONGEST_PREFIX and (match := _NUMBERED.fullmatch(stem)):
                yield heading(match[1] + suffix), match[2]

        return _grouped(header, lambda name: list(splits(name)), int)


def _grouped(
    header: Sequence[str],
    splits: Callable[[str], list[tuple[str, str]]],
    number_of: Callable[[str], int | None],
) -> list[_Group]:
    groups: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for column, name in enumerate(header):
        for prefix, number in {(prefix, number_of(rest)) for prefix, rest in splits(name)}:
            if number is not None:
                groups[prefix][number].append(column)
    return [_Group(prefix, dict(groups[prefix])) for prefix in sorted(groups)]


def _splits(name: str) -> list[tuple[str, str]]:
    """The ways to cut a heading into a prefix and the rest: `prob_cat`, `P(cat)`, `cat_prob`."""
    found = []
    for stem, suffix in {(name, ""), _without_suffix(name)}:
        cuts = _SEPARATOR.finditer(stem, 1, _LONGEST_PREFIX)
        found += [
            (suffix, stem),
            *((stem[: c.start()] + suffix, stem[c.start() + 1 :]) for c in cuts),
        ]
    if name.endswith((")", "]")) and (match := _BRACKETED.fullmatch(name[:200])):
        found.append((match[1], match[2]))
    return [(heading(prefix), rest) for prefix, rest in found if prefix.strip(" _.-")]


def _without_suffix(name: str) -> tuple[str, str]:
    match = _SUFFIX.search(name, max(0, len(name) - _LONGEST_PREFIX))
    return (name[: match.start()], match[1]) if match else (name, "")


def _role_by_words(name: str) -> str | None:
    """The role of a heading such as `Scored Probabilities`, by the words in it."""
    role, text = role_of(name), heading(name)
    if role not in (None, "predicted"):
        return role
    return next((kind for kind, words in _KIND_WORDS.items() if words.search(text)), None)


def _without(header: Sequence[str], taken: Collection[Collection[int]]) -> list[str]:
    """The header with the columns that are taken left blank."""
    blank = {column for columns in taken for column in columns}
    return ["" if column in blank else name for column, name in enumerate(header)]


def _by_heading(header: Sequence[str], found: dict[str, list[int]], roles: Sequence[str]) -> None:
    """Add to `found` the column that is headed as each role that it lacks."""
    given = list(map(role_of, _without(header, found.values())))
    for role in roles:
        if role not in found and (columns := [c for c, each in enumerate(given) if each == role]):
            own = [c for c in columns if role in KINDS and heading(header[c]) == role]
            found[role] = _one_of(header, own or columns, "outputs" if role in KINDS else role)


def _one_of(header: Sequence[str], columns: list[int], option: str) -> list[int]:
    if len(columns) > 1:
        cause = f"Any of {listed(header[column] for column in columns)} could be the {option}."
        raise InputError("ambiguous_column", cause, f"Say which with {option}=COLUMN.")
    return columns


def _all_columns(header: Sequence[str]) -> str:
    return f"the columns are {listed(header, 30)}"
