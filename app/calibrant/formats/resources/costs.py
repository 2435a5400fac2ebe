"""Costs from a square table matched by class name, or from a list of pairs with a default."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.costs import AmountCosts, Costs, DenseCosts, SparseCosts
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.names import Names, heading, listed, quoted, tidy
from calibrant.formats.source import Source
from calibrant.formats.tables.delimited import Mark, parse_number
from calibrant.formats.tables.table import Table, read_document, table_of

Entry = tuple[str, str, float]
"""A true class, a decision and its cost."""

ANY = "*"
LARGEST_COST = 1e15

_TRUE = ("true", "actual", "true_class", "true_label", "label")
_PREDICTED = ("predicted", "prediction", "predicted_class", "predicted_label", "pred", "decision")
_FIELDS = {"matrix", "entries", "costs", "classes", "actions", "default", "defaults"}
_FIELDS |= {"kind", "warnings"}  # So that a reply can be sent back.
_FORMS = (
    'Send {"matrix": [[...]]} with a row for each true class, or {"default": 1, "entries": '
    '[{"true": ..., "predicted": ..., "cost": ...}]}, or either as a CSV file.'
)


def read_costs(
    source: Source, classes: Sequence[str], default: float | None = None
) -> tuple[Costs, list[str]]:
    """Read costs in any of their forms.

    Args:
        source: The file.
        classes: The model's classes.
        default: The cost of a mistake that is not listed.

    Returns:
        The costs, and warnings.
    """
    return costs_of(
        read_document(source, (*_TRUE, *_PREDICTED, "cost", *classes)), classes, default
    )


def costs_of(
    document: Any, classes: Sequence[str], default: float | None = None
) -> tuple[Costs, list[str]]:
    """As `read_costs`, from parsed JSON or a `Table`."""
    extra: Costs | None = None
    if isinstance(document, Table):
        costs = _from_table(document, classes, default)
        if _is_list(document, classes) and document.column("per_amount") is not None:
            extra = from_entries(_entries(document, "per_amount"), classes, 0, costs.actions)
    elif isinstance(document, dict) and document.get("per_amount") and "per_amount" not in classes:
        fixed = {key: value for key, value in document.items() if key != "per_amount"}
        if not any(fixed.get(key) for key in ("matrix", "entries", "costs", "default")):
            fixed["default"] = 0
        costs = _from_json(fixed, classes, default)
        shaped = {"classes": fixed.get("classes"), "actions": dict.fromkeys(costs.actions, 0)}
        extra = _from_json({**shaped, "matrix": document["per_amount"]}, classes, 0)
    else:
        costs = _from_json(document, classes, default)
    if extra is not None:
        if extra.actions != costs.actions:
            raise _unreadable("`per_amount` has an action that the costs lack.")
        costs = AmountCosts(costs.actions, _dense(costs), _dense(extra))
    return costs, [*getattr(document, "warnings", ()), *_warnings(costs, classes)]


def _dense(costs: Costs) -> Vector:
    rows, columns = costs.shape
    limits.within(rows * columns, limits.TABLE_CELLS, "cells", "`per_amount`", "Use fewer classes.")
    return np.asarray(costs.between(*np.indices(costs.shape).reshape(2, -1))).reshape(rows, columns)


def _from_table(table: Table, classes: Sequence[str], default: float | None) -> Costs:
    if _is_list(table, classes):
        return from_entries(_entries(table), classes, default)
    width, names = len(table.rows[0]), Names(classes)
    if not table.header:
        return from_matrix(table.numbers(range(width)), classes, classes, classes, default)
    columns = [column for column in range(width) if table.header[column]]
    if len(columns) == width == len(classes):  # The rows have no names, so follow the columns.
        rows = table.header
        return from_matrix(table.numbers(columns), rows, rows, classes, default)
    named = [n for n in columns if _is_one_of(table.header[n], (*_TRUE, *_PREDICTED))]
    first = next((n for n in named if names.find(table.header[n]) is None), 0)
    columns = [n for n in columns if n != first and not _is_remark(table, n, names)]
    down, across = [row[first] for row in table.rows], [table.header[n] for n in columns]
    matrix = table.numbers(columns).reshape(len(down), len(across))
    if _is_one_of(table.header[first], _PREDICTED):
        return from_matrix(matrix.T, across, down, classes, default)
    return from_matrix(matrix, down, across, classes, default)


def _is_remark(table: Table, column: int, classes: Names) -> bool:
    """Whether the column is for people to read: it is no class, and holds no number."""
    cells = (row[column] for row in table.rows)
    is_text = all(
        parse_number(cell, mark) is None or not cell for cell in cells for mark in get_args(Mark)
    )
    return classes.find(table.header[column]) is None and is_text


def _is_one_of(title: str, names: Sequence[str]) -> bool:
    return heading(title) in map(heading, names)


def _is_list(table: Table, classes: Sequence[str]) -> bool:
    has_cost = any(_is_one_of(title, ["cost"]) for title in table.header)
    return has_cost and (Names(classes).find("cost") is None or len(table.header) <= len(classes))


def _entries(table: Table, name: str = "cost") -> list[Entry]:
    true, predicted = table.require(*_TRUE), table.require(*_PREDICTED)
    costs = table.numbers([table.require(name)])[:, 0]
    costs = np.where(np.isnan(costs) & (name == "per_amount"), 0, costs).tolist()
    for number, row in enumerate(table.rows):
        for column in (true, predicted, table.require("cost")):
            if not row[column]:
                cause = f"There is nothing at {table.where(number, column)}."
                raise InputError("bad_costs", cause, "Fill it in, or leave the row out.")
    return [(row[true], row[predicted], costs[n]) for n, row in enumerate(table.rows)]


def _from_json(document: Any, classes: Sequence[str], default: float | None) -> Costs:
    fields: dict[str, Any] = {}
    if isinstance(document, dict) and Names(classes).find(next(iter(document), "")) is None:
        fields = {key: value for key, value in document.items() if value is not None}
        if odd := [key for key in fields if key not in _FIELDS]:
            raise _unreadable(f"The key {quoted(odd[0])} is no class and no part of a cost table.")
        if not fields.keys() - {"kind", "classes", "warnings"}:
            raise _unreadable("There are no costs in the JSON.")
        document = fields.get("matrix", fields.get("entries", fields.get("costs", [])))
    if default is None and "default" in fields:
        default = _number(fields["default"])
    actions = _names(fields, "actions") or []
    defaults = _numbers_by_name(fields.get("defaults", {}))
    if isinstance(fields.get("actions"), dict):
        defaults |= _numbers_by_name(fields["actions"])

    match document:
        case dict():
            entries = [
                (true, predicted, cost)
                for true, row in document.items()
                for predicted, cost in _numbers_by_name(row).items()
            ]
        case [dict(), *_]:
            table = table_of(document, "the costs")
            if not _is_list(table, classes):
                return _from_table(table, classes, default)
            entries = _entries(table)
        case [[str(), str(), _], *_] if all(_is_triple(entry) for entry in document):
            entries = [(true, predicted, _number(cost)) for true, predicted, cost in document]
        case []:
            entries = []
        case _:
            rows, matrix = _names(fields, "classes") or classes, _matrix(document)
            if actions and defaults.keys() >= set(actions) and matrix.shape[1] == len(rows):
                flat = np.tile([defaults[action] for action in actions], (len(matrix), 1))
                matrix = np.hstack([matrix, flat])
            return from_matrix(matrix, rows, [*rows, *actions], classes, default)
    return from_entries(entries, classes, default, actions, defaults)


def _is_triple(entry: Any) -> bool:
    return isinstance(entry, list) and [type(value) for value in entry[:-1]] == [str, str]


def _matrix(rows: Any) -> Vector:
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise _unreadable("The matrix is not a list of rows.")
    if len(widths := sorted({len(row) for row in rows})) > 1:
        raise _unreadable(f"The matrix has rows of {widths[0]} costs and of {widths[-1]}.")
    return np.array([[np.nan if cost is None else _number(cost) for cost in row] for row in rows])


def _names(fields: dict[str, Any], key: str) -> list[str] | None:
    if key in fields and not isinstance(fields[key], list | dict):
        raise _unreadable(f"`{key}` is not a list of names.")
    return [str(name) for name in fields[key]] if key in fields else None


def _numbers_by_name(value: Any) -> dict[str, float]:
    if not isinstance(value, dict):
        raise _unreadable(f"Found {quoted(str(value))} where costs by name were expected.")
    return {name: _number(cost) for name, cost in value.items()}


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _unreadable(f"The cost {quoted(str(value))} is not a number.")
    return float(value) if not abs(value) > 1e300 else np.inf


def _warnings(costs: Costs, classes: Sequence[str]) -> list[str]:
    found = []
    if costs.actions:
        found.append(f"These are not classes, so are read as actions: {listed(costs.actions)}.")
    if costs.needs:  # What is dear or cheap depends on the row.
        return found
    diagonal = np.arange(len(classes))
    values, pairs = costs.mistakes()
    if not values.any():
        found.append("No mistake costs anything, so there is nothing to lower.")
    elif costs.between(diagonal, diagonal).mean() > np.average(values, weights=pairs):
        found.append("Right answers cost more than mistakes. Check that these are not rewards.")
    return found


def _unreadable(cause: str) -> InputError:
    return InputError("bad_costs", cause, _FORMS)


def from_matrix(
    matrix: Vector,
    rows: Sequence[str],
    columns: Sequence[str],
    classes: Sequence[str],
    default: float | None,
) -> DenseCosts:
    """Columns that are not classes are actions. NaN is 0 on the diagonal, else the `default`."""
    if matrix.shape != (len(rows), len(columns)):
        raise InputError(
            code="wrong_shape",
            cause=f"The costs are {matrix.shape[0]:,} by {matrix.shape[1]:,}, where "
            f"{len(rows):,} by {len(columns):,} was expected.",
            remedy="Give a row for each class, and a column for each class and each named action.",
        )
    names = Names(classes)
    down, across = [_true_class(row, names) for row in rows], [names.find(n) for n in columns]
    _each_once(down, classes, "row")
    _each_once([index for index in across if index is not None], classes, "column")
    actions = _actions([n for n, index in zip(columns, across, strict=True) if index is None])
    order = np.argsort([len(classes) if i is None else i for i in across], kind="stable")
    matrix = matrix[np.ix_(np.argsort(down), order)].astype(np.float64)
    blank = np.isnan(matrix)
    matrix[blank] = np.nan if default is None else default
    matrix[blank & np.eye(len(rows), len(columns), dtype=bool)] = 0
    decisions = (*classes, *actions)
    _check(matrix, lambda n: _pair(classes[n // len(decisions)], decisions[n % len(decisions)]))
    return DenseCosts(actions, matrix)


def from_entries(
    entries: Sequence[Entry],
    classes: Sequence[str],
    default: float | None,
    actions: Sequence[str] = (),
    defaults: Mapping[str, float] | None = None,
) -> SparseCosts:
    """A true class of `*` gives a decision's default, and `*,*` that of every decision.

    So that a misspelt class cannot pass for an action, an action must be named in `actions`, have
    a default of its own, or be listed with every class.
    """
    _check(np.array([cost for *_, cost in entries]), lambda n: _pair(*entries[n][:2]))
    names, defaults = Names(classes), dict(defaults or {})
    if ANY not in classes:
        _no_repeats([(true, decided) for true, decided, _ in entries if true == ANY])
        defaults |= {decided: cost for true, decided, cost in entries if true == ANY}
        entries = [entry for entry in entries if entry[0] != ANY]
        stated = defaults.pop(ANY, None)
        default = stated if default is None else default

    uses = Counter(decided for _, decided, _ in entries)
    named = [*actions, *defaults, *(name for name, n in uses.items() if n >= len(classes))]
    others = _actions([name for name in dict.fromkeys(named) if names.find(name) is None])
    decisions = (*classes, *others)
    choices = Names(decisions)
    column = {name: _decision(name, choices) for name in (*defaults, *uses)}
    pairs = [(_true_class(true, names), column[decided]) for true, decided, _ in entries]
    _no_repeats([(classes[true], decisions[decided]) for true, decided in pairs])

    fallback = np.full(len(decisions), 1.0 if default is None else default)
    fallback[[column[name] for name in defaults]] = list(defaults.values())
    _check(fallback, lambda n: f"default for deciding {quoted(decisions[n])}")
    true, decided = np.array(pairs, np.int64).reshape(-1, 2).T
    return SparseCosts.of(fallback, true, decided, np.array([e[2] for e in entries]), others)


def _true_class(name: str, classes: Names) -> int:
    if (index := classes.find(name)) is None:
        cause = f"The true class {quoted(name)} is not one of the model's classes."
        raise InputError("unknown_class", cause, "Spell each class as it was registered.")
    return index


def _decision(name: str, decisions: Names) -> int:
    if (index := decisions.find(name)) is None:
        raise InputError(
            code="unknown_class",
            cause=f"The prediction {quoted(name)} is not one of the model's classes.",
            remedy="Spell it as it was registered. If it is an action, such as a review, add an "
            f"entry for it whose true class is {ANY}.",
        )
    return index


def _actions(names: Sequence[str]) -> tuple[str, ...]:
    limits.within(len(names), limits.ACTIONS, "actions", "the costs", "Check the class names.")
    actions = tuple(map(tidy, names))
    for action in actions:
        if not (0 < len(action) <= limits.CLASS_NAME_LENGTH and action.isprintable()):
            remedy = f"Name it with 1 to {limits.CLASS_NAME_LENGTH} printable characters."
            raise InputError("bad_costs", f"An action is called {quoted(action)}.", remedy)
        if actions.count(action) > 1:
            cause = f"The action {quoted(action)} is there twice."
            raise InputError("duplicate_cost", cause, "Keep one.")
    return actions


def _each_once(indices: Sequence[int], classes: Sequence[str], side: str) -> None:
    times = np.bincount(np.array(indices, np.int64), minlength=len(classes))
    if times.max() > 1:
        cause = f"The costs have {times.max()} {side}s for {quoted(classes[int(times.argmax())])}."
        raise InputError("duplicate_cost", cause, "Keep one.")
    if missing := [classes[index] for index in np.flatnonzero(times == 0).tolist()]:
        raise InputError(
            code="missing_class",
            cause=f"The costs have no {side} for {listed(missing)}.",
            remedy="Give each class a row and a column, or send a `true,predicted,cost` list.",
        )


def _no_repeats(pairs: Sequence[tuple[str, str]]) -> None:
    for pair, times in Counter(pairs).most_common(1):
        if times > 1:
            cause = f"The {_pair(*pair)} is listed {times} times."
            raise InputError("duplicate_cost", cause, "Keep one.")


def _pair(true: str, decided: str) -> str:
    return f"cost of deciding {quoted(decided)} for a true {quoted(true)}"


def _check(costs: Vector, describe: Callable[[int], str]) -> None:
    for place in np.flatnonzero(~((costs >= 0) & (costs <= LARGEST_COST)))[:1].tolist():
        cost, remedy = costs.flat[place], f"Give a number from 0 to {LARGEST_COST:g}."
        if cost < 0:
            remedy += " Adding one amount to every cost changes no decision."
        found = "missing" if np.isnan(cost) else f"{cost:g}"
        raise InputError("bad_cost", f"The {describe(place)} is {found}.", remedy)
