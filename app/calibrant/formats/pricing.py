"""Costs given by name, checked and put in the order of the model's classes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.parts.costs import DenseCosts, SparseCosts
from calibrant.errors import InputError
from calibrant.formats.names import Names, listed, quoted, tidy

Entry = tuple[str, str, float]
"""A true class, a decision and its cost."""

ANY = "*"
LARGEST_COST = 1e15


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
