"""Rows recognised by their content, and copies of a row told from honest ties.

A tree gives many different inputs the same score, and each of those rows is evidence of its own.
A row that was sent twice is not. The labels tell the two apart: tied rows often disagree, while
copies agree even on a label that no similar row has.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.arrays import Array, Vector, best_columns, host, like, namespace, pick, row_mean
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import effective_size
from calibrant.core.outputs import Kind

_HASHED_COLUMNS = 16
_MULTIPLIERS = np.frombuffer(hashlib.shake_128(b"rows").digest(8 * (_HASHED_COLUMNS + 3)), "<u8")
"""Random numbers that are the same everywhere, since hashes are stored."""

_TESTED_ROWS, _TESTED_LOGITS = 20_000, 1 << 22
"""About how much of a dataset is examined for copies. Each copy is in or out with its original."""
_MANY = 20
"""This many sets of equal rows do not share a divisor, or all agree on their labels, by chance."""
_EXPECTED_DISAGREEMENTS = 7
"""Where ties should show this many, they show none one time in a thousand."""


def row_hashes(data: LabelledData, *, labels: bool = True) -> Vector:
    """A uint64 for each row, from its outputs in single precision and, by default, its label.

    Equal rows have equal hashes in any dataset, on any backend. Features that come beside logits
    or probabilities are not read. Honest ties have equal hashes too.
    """
    hashes = _hashes(data, data.outputs.kind)
    return _combined(hashes, first_tags(data.labels)) if labels else hashes


def first_tags(labels: Vector) -> Vector:
    """One class a row to stratify and compare by: for a multi-label model, its first tag."""
    return labels if labels.ndim == 1 else labels.argmax(axis=1)


def deduplicated(data: LabelledData) -> LabelledData:
    """Labelled rows with the copies of each merged into one row, which gets their total weight.

    Rows of weight 0 go. The result's `weight_unit` makes its `weights` sum to the effective
    sample size, so data that was sent five times over fits as it does when sent once, and
    whole-number weights fit as repeated rows do. Honest ties stay rows of their own.
    """
    given = data.columns.weights
    if given is not None and not given.all():
        data, given = data.take(np.flatnonzero(given)), given[given > 0]
    weights = np.ones(len(data)) if given is None else given
    are_counts = given is None or bool((given % 1 == 0).all())
    counts = weights if are_counts else np.ones(len(data))
    hashes = _hashes_with_columns(data)
    most_copies, repeats = _find_copies(data, hashes, counts)

    if most_copies == 1 and are_counts and given is not None and _is_tally(hashes, data.labels):
        return _untallied(data, given)
    if most_copies == repeats == 1:
        unit = 1.0 if are_counts else weights.sum() / effective_size(weights)
        return replace(data, weight_unit=unit)

    # Equal rows are one observation if they are few enough, and else one for every `repeats`.
    sets = _EqualRows.of(_combined(hashes, data.labels), counts)
    totals = sets.totals[sets.members]
    are_copies = totals <= most_copies
    runs = np.where(are_copies, 0, sets.count_before(counts) // repeats)
    merged = _EqualRows.of(_combined(sets.members.astype(np.uint64), runs), weights)
    sizes = np.where(are_copies, totals, repeats) if are_counts else merged.totals[merged.members]

    data = _with_weights(data, merged.totals[merged.members], weights / weights.sum() @ sizes)
    return data if len(merged.first) == len(data) else data.take(np.sort(merged.first))


def _with_weights(data: LabelledData, weights: Vector, unit: float) -> LabelledData:
    column = np.zeros(len(data.outputs))
    column[slice(None) if data.index is None else data.index] = weights
    outputs = replace(data.outputs, columns=replace(data.outputs.columns, weights=column))
    return replace(data, outputs=outputs, weight_unit=float(unit))


def _is_tally(hashes: Vector, labels: Vector) -> bool:
    """Whether the rows are a table of counts, with one row for each output and label."""
    outputs = len(np.unique(hashes))
    return outputs <= 0.75 * len(hashes) and len(np.unique(_combined(hashes, labels))) == len(
        hashes
    )


def _untallied(data: LabelledData, counts: Vector) -> LabelledData:
    """Each row of a table of counts cut into parts, so that every fold gets its share of it."""
    parts = np.ceil(counts * min(_TESTED_ROWS / counts.sum(), 1)).astype(np.intp)
    return _with_weights(data, counts / parts, 1.0).take(np.repeat(np.arange(len(data)), parts))


@dataclass(frozen=True, slots=True)
class _EqualRows:
    """Sets of rows with equal hashes: each one's first row and total count, and each row's set."""

    first: Vector
    totals: Vector
    members: Vector

    @classmethod
    def of(cls, hashes: Vector, counts: Vector) -> "_EqualRows":
        _, first, members = np.unique(hashes, return_index=True, return_inverse=True)
        return cls(first, np.bincount(members, counts), members)

    def count_before(self, counts: Vector) -> Vector:
        """For each row, the count of the earlier rows in its set."""
        order, before = np.argsort(self.members, kind="stable"), np.empty_like(counts)
        before[order] = np.cumsum(counts[order]) - counts[order]
        return np.asarray(before - before[self.first][self.members])


def _find_copies(data: LabelledData, hashes: Vector, counts: Vector) -> tuple[float, int]:
    """The most equal rows that are copies of one, and how many times over every row was sent."""
    share = min(_TESTED_ROWS, max(_TESTED_LOGITS // data.classes, 1000)) / max(len(data), 1)
    rows = np.flatnonzero(hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
    labelled = _EqualRows.of(_combined(hashes[rows], data.labels[rows]), counts[rows])
    if len(labelled.totals) < 2 or labelled.totals.max() == 1:
        return 1, 1
    totals, firsts = labelled.totals, rows[labelled.first]
    repeats = int(np.gcd.reduce(totals.astype(np.int64))) if len(totals) >= _MANY else 1
    totals = totals / repeats

    # One row for each distinct output, with its commonest label, in order of the model's belief.
    commonest = np.lexsort((data.labels[firsts], -totals))
    scored = _EqualRows.of(hashes[firsts[commonest]], totals[commonest])
    distinct = data.take(firsts[commonest[scored.first]])
    logits = distinct.whole().logits
    likeliest = best_columns(logits)
    margins, likeliest = host(pick(logits, likeliest) - row_mean(logits)[:, 0]), host(likeliest)
    order = np.lexsort((margins, likeliest))
    labels, likeliest, sizes = distinct.labels[order], likeliest[order], scored.totals[order]
    disagree = np.bincount(scored.members)[order] > 1

    # Under ties, a repeated output that agrees on a label which its neighbours lack is at most a
    # quarter as common as one that disagrees: p²q² against pq, for a pair. The test asks for
    # half, and three at least.
    repeated = (sizes > 1) & ~disagree & (sizes <= sizes.sum() / 10)
    unlike = np.pad(np.diff(labels) != 0, 1)
    comparable = np.pad(np.diff(likeliest) == 0, 1)
    surprising = repeated & unlike[:-1] & unlike[1:]
    surprising &= (labels != likeliest) | comparable[:-1] | comparable[1:]
    # That none disagree says little where nearly all labels are alike, unless nearly all repeat.
    expected = (unlike[:-1] & repeated).sum()
    telling = expected >= _EXPECTED_DISAGREEMENTS or repeated.mean() >= 0.9
    unanimous = repeated.sum() >= _MANY and telling and not disagree.any()
    if not unanimous and 2 * surprising.sum() <= disagree.sum() + 4:
        return repeats, repeats
    # Far larger sets are ties all the same, such as the rows that a forest scores 0.
    most = max(10 * np.median(sizes[repeated]), sizes[surprising].max(initial=0))
    return most * repeats, repeats


def _hashes_with_columns(data: LabelledData) -> Vector:
    """Rows that differ in their features, amount or segments are not copies."""
    columns = data.columns
    first, *others = (_hashes(data, kind) for kind in data.outputs.arrays)
    others += [segment.codes for segment in columns.segments.values()]
    if columns.amounts is not None:
        others.append(np.ascontiguousarray(columns.amounts, np.float64).view(np.uint64))
    for other in others:
        first = _combined(first, other)
    return first


def _hashes(data: LabelledData, kind: Kind) -> Vector:
    only = replace(data, outputs=data.outputs.of({kind: data.outputs.arrays[kind]}))
    found = [np.empty(0, np.uint64)]
    for _, outputs in only.chunks():
        bits = (host(_signature(outputs.arrays[kind])) + np.float32(0)).view(np.uint32)  # No -0.
        found.append(np.einsum("nk,k->n", bits, _MULTIPLIERS[: bits.shape[1]], dtype=np.uint64))
    return np.concatenate(found)


def _signature(matrix: Array) -> Array:
    """A wide row is known by its first entries, its largest, and where that is."""
    if matrix.shape[1] <= _HASHED_COLUMNS:
        return matrix
    places = best_columns(matrix)
    extras = pick(matrix, places)[:, None], like(places, matrix)[:, None]
    return namespace(matrix).concatenate([matrix[:, :_HASHED_COLUMNS], *extras], axis=1)


def _combined(hashes: Vector, column: Vector) -> Vector:
    mixed = hashes * (_MULTIPLIERS[-1] | np.uint64(1))
    mixed ^= mixed >> np.uint64(32)
    return np.asarray((mixed + column.astype(np.uint64)) * (_MULTIPLIERS[0] | np.uint64(1)))
