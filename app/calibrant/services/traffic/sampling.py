"""Which served rows are kept, and the arrays that hold them. `Buffer.add` is on the request path.

Each row gets a uniform random draw, and is kept while that is below its chance of inclusion. The
chance only falls as a window fills, so samples that processes take apart can be merged and thinned.
A kept row stands for 1 / inclusion served rows.
"""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np
import xxhash

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.outputs import KINDS, NO_COLUMNS, Categorical, Outputs, RowColumns
from calibrant.formats.arrays.binary import write_tensors
from calibrant.settings import Settings

RowId: TypeAlias = str | int

NO_ID = 0
"""The key of a row that was served without an id."""
_BOOKKEEPING_BYTES = 64
"""What a kept row takes beside its outputs, with an id of ordinary length."""
_RARE_TAG = 0.2
_MOST_UNCOUNTED = 1 << 16
_SAME_ROW = 0.01
"""Fingerprints this close are of one input, run again on hardware that rounds differently."""
_INDEX = ("draws", "inclusion", "decided", "confidences", "keys", "ids", "fingerprints")


class Kept(IntEnum):
    """The unlabelled rows that a window still keeps. Labelled rows are always kept."""

    ALL = 0
    WITH_IDS = 1
    RARE_WITH_IDS = 2
    NONE = 3


@dataclass(frozen=True, slots=True)
class Totals:
    """Exact sums over every row that was served."""

    served: int = 0
    load: float = 0.0
    """The rows served, over the rows that the uniform sample has room for."""
    confidence_sum: float = 0.0
    decisions: Vector = field(default_factory=lambda: np.zeros(0, np.int64))

    def __add__(self, other: "Totals") -> "Totals":
        decisions = np.zeros(max(len(self.decisions), len(other.decisions)), "<i8")
        for each in (self.decisions, other.decisions):
            decisions[: len(each)] += each
        confidence = self.confidence_sum + other.confidence_sum
        return Totals(self.served + other.served, self.load + other.load, confidence, decisions)

    @property
    def uniform(self) -> float:
        """The chance of being in the uniform sample."""
        return 1 / max(self.load, 1.0)

    def rare(self, rows: float, of_tags: bool) -> Vector:
        """Chances by decision that share `rows` among the rare ones, and are 0 for the others.

        A rare decision has clearly less than an even share. The last entry is for decisions that
        have not been seen, or for rows without a tag: read it with `take(mode="clip")`.
        """
        share = _RARE_TAG if of_tags else 0.8 / max(int(np.count_nonzero(self.decisions)), 2)
        is_rare = self.decisions < share * self.served
        each = rows / max(int(np.count_nonzero(self.decisions[is_rare])), 1)
        chances = is_rare * np.minimum(each / np.maximum(self.decisions, 1), 1)
        return np.append(chances, float(not of_tags))

    def stratified(self, rows: float) -> Vector:
        """Chances that share `rows` evenly among all decisions, laid out as those of `rare`."""
        counts = np.append(self.decisions, self.served)
        return np.asarray(np.minimum(rows / np.count_nonzero(counts) / np.maximum(counts, 1), 1))


@dataclass(frozen=True, slots=True)
class SampledRows:
    """Rows whose outputs all have the same kinds and widths."""

    draws: Vector
    """They also tell the rows of a window apart."""
    inclusion: Vector
    """Each row's chance of having been kept."""
    decided: Vector
    """For a multi-label model, the rarest tag given, or the number of tags if none was."""
    confidences: Vector
    keys: Vector
    """The hash of each id, or `NO_ID`."""
    ids: Vector
    """Bytes: `i` or `s` for the type, then the id."""
    fingerprints: Vector
    """A projection of the outputs, which tells a retry from another row with the same id."""
    outputs: Outputs
    flags: Vector | None = None
    """The tags that a multi-label model gave."""

    @classmethod
    def of(
        cls,
        draws: Vector,
        inclusion: Vector,
        decided: Vector,
        confidences: Vector,
        ids: Sequence[RowId | None],
        outputs: Outputs,
        flags: Vector | None = None,
    ) -> "SampledRows":
        texts = [
            b"" if i is None else f"{'s' if isinstance(i, str) else 'i'}{i}".encode() for i in ids
        ]
        keys = id_keys(ids)
        return cls(
            draws,
            inclusion,
            decided.astype(np.int32),
            confidences.astype(np.float32),
            keys,
            np.array(texts, "S"),
            _fingerprints(outputs) if keys.any() else np.zeros(len(keys), np.float32),
            outputs,
            flags,
        )

    @classmethod
    def join(cls, parts: Sequence["SampledRows"]) -> "SampledRows":
        """One or more parts as one, with only the arrays of outputs that all of them have."""
        index = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _INDEX}
        outputs = join_outputs([p.outputs for p in parts], [len(p) for p in parts])
        flags = [part.flags for part in parts if part.flags is not None]
        return cls(**index, outputs=outputs, flags=np.concatenate(flags) if flags else None)

    @classmethod
    def from_tensors(cls, arrays: Mapping[str, Vector], texts: Mapping[str, str]) -> "SampledRows":
        index = {name: arrays[name] for name in _INDEX}
        index["ids"] = index["ids"].view(f"S{index['ids'].shape[1]}")[:, 0]
        segments = {
            name.partition(".")[2]: Categorical(arrays[name], tuple(json.loads(values)))
            for name, values in texts.items()
        }
        columns = RowColumns(amounts=arrays.get("amounts"), segments=segments)
        return cls(**index, outputs=Outputs.of(arrays, columns), flags=arrays.get("flags"))

    def to_bytes(self) -> bytes:
        """A safetensors file, in order of `keys` so that ids can be found by bisection."""
        rows = self[np.argsort(self.keys)] if self.keys.any() else self
        arrays = {name: getattr(rows, name) for name in _INDEX} | {"flags": rows.flags}
        arrays |= {str(kind): array for kind, array in rows.outputs.arrays.items()}
        arrays["ids"] = rows.ids.view(np.uint8).reshape(len(rows), -1)
        arrays["amounts"], texts = rows.outputs.columns.amounts, {}
        for name, column in rows.outputs.columns.segments.items():
            column = _join_segment([column], [len(rows)])
            arrays[f"segments.{name}"] = column.codes
            texts[f"segments.{name}"] = json.dumps(column.values)
        return tensor_bytes({n: a for n, a in arrays.items() if a is not None}, texts)

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, rows: Vector) -> "SampledRows":
        index = {name: getattr(self, name)[rows] for name in _INDEX}
        flags = None if self.flags is None else self.flags[rows]
        return SampledRows(**index, outputs=self.outputs[rows], flags=flags)

    def without_outputs(self) -> "SampledRows":
        """Without the outputs and segments, which are most of the bytes."""
        amounts = self.outputs.columns.amounts
        return replace(self, outputs=Outputs(columns=RowColumns(amounts=amounts)))

    def anonymous(self) -> "SampledRows":
        """Only what the test of fair labels compares: decisions, confidences and amounts."""
        blank = {name: np.zeros_like(getattr(self, name)) for name in ("keys", "fingerprints")}
        return replace(self.without_outputs(), **blank, ids=np.zeros(len(self), "S1"))

    def thinned(self, chances: Vector | float) -> "SampledRows":
        """With no row's inclusion above its entry in `chances`."""
        inclusion = np.minimum(self.inclusion, chances)
        rows, stays = replace(self, inclusion=inclusion), self.draws < inclusion
        return rows if stays.all() else rows[stays]

    def rare_chances(self, totals: Totals, settings: Settings) -> Vector:
        """Each row's chance of being kept for a late label; 0 unless it has a rare decision."""
        rows = _rare_rows(settings, row_bytes(self.outputs))
        by_decision = totals.rare(rows, self.flags is not None)
        return np.asarray(by_decision.take(self.decided, mode="clip") * (self.keys != NO_ID))

    def originals(self) -> Vector:
        """The number of each row, or for a retry that of the first row with its id."""
        _, first, group = np.unique(self.keys, return_index=True, return_inverse=True)
        is_single = (self.keys == NO_ID) | is_reused(self.keys, self.fingerprints)
        return np.where(is_single, np.arange(len(self)), first[group])

    def row_ids(self) -> list[RowId]:
        return [int(i[1:]) if i[:1] == b"i" else i[1:].decode() for i in self.ids.tolist()]


def tensor_bytes(arrays: Mapping[str, Vector], texts: Mapping[str, str] | None = None) -> bytes:
    write_tensors(arrays, file := io.BytesIO(), texts)
    return file.getvalue()


def id_keys(ids: Iterable[RowId | None]) -> Vector:
    """Odd 64-bit hashes, which are the same for 7 and "7"."""
    digest = xxhash.xxh3_64_intdigest
    return np.fromiter((NO_ID if i is None else digest(str(i).encode()) | 1 for i in ids), "<u8")


def is_reused(keys: Vector, fingerprints: Vector) -> Vector:
    """Whether each row's id is also that of a row with other outputs."""
    distinct, group = np.unique(keys, return_inverse=True)
    least, most = np.full((2, len(distinct)), [[np.inf], [-np.inf]], np.float32)
    np.minimum.at(least, group, fingerprints)
    np.maximum.at(most, group, fingerprints)
    return np.asarray((most - least > _SAME_ROW)[group] & (keys != NO_ID))


def have_one_output(parts: Sequence[SampledRows]) -> bool:
    """Whether all the rows could be retries of one. Confidences settle most cases cheaply."""
    if np.ptp(np.concatenate([part.confidences for part in parts])) > _SAME_ROW:
        return False
    fingerprints = np.concatenate([_fingerprints(part.outputs) for part in parts])
    return bool(np.ptp(fingerprints) <= _SAME_ROW)


def layout(outputs: Outputs) -> tuple[tuple[str, int], ...]:
    """The kinds and widths of the arrays. The first is the one that logits come from."""
    return tuple((kind, array.shape[1]) for kind, array in outputs.arrays.items())


def merged(parts: Iterable[SampledRows]) -> list[SampledRows]:
    """One part for each layout, and none that is empty."""
    groups = defaultdict(list)
    for part in filter(len, parts):
        groups[layout(part.outputs)].append(part)
    return [SampledRows.join(group) for group in groups.values()]


def of_commonest_kind(parts: Sequence[SampledRows]) -> list[int]:
    """Which parts have the kind of outputs that most rows have. Callers may send several kinds."""
    kinds = [layout(part.outputs)[:1] if len(part) else () for part in parts]
    rows: Counter[object] = Counter()
    for kind, part in zip(kinds, parts, strict=True):
        rows[kind] += len(part) * bool(kind)
    return [at for at, kind in enumerate(kinds) if kind and kind == rows.most_common(1)[0][0]]


def complete(outputs: Outputs) -> Outputs:
    """Without `amounts`, if some rows were served with none."""
    amounts = outputs.columns.amounts
    if amounts is None or not np.isnan(amounts).any():
        return outputs
    return replace(outputs, columns=replace(outputs.columns, amounts=None))


class _Piece(NamedTuple):
    """Rows that are kept, copied so that the body of their request can be freed."""

    draws: Vector
    inclusion: Vector
    indices: Vector
    confidences: Vector
    ids: Sequence[RowId | None]
    outputs: Outputs

    def take(self, rows: Vector) -> "_Piece":
        arrays = self.draws[rows], self.inclusion[rows], self.indices[rows], self.confidences[rows]
        return _Piece(*arrays, [self.ids[row] for row in rows.tolist()], self.outputs[rows])


class Buffer:
    """What one process has served in one window since it last wrote."""

    def __init__(self, settings: Settings, earlier: Totals, began: float) -> None:
        self.began = began
        self.earlier = earlier
        """The window's totals before these rows, as far as this process knows."""
        self._settings, self._totals = settings, Totals()
        self._uncounted: list[Vector] = []
        """The indices and the confidences of replies, by turns."""
        self._pieces: list[_Piece] = []
        self._rows_until_count = self._row_bytes = 0
        self._uniform, self._with_id = 1.0, np.ones(1)
        self._skip = 0
        """The rows without ids that will pass before one is kept. Most replies only lower it."""
        self._rng = np.random.default_rng()

    def add(
        self, outputs: Outputs, indices: Vector, confidences: Vector, ids: Sequence[RowId] | None
    ) -> None:
        """Count some rows, and keep a few.

        Args:
            outputs: The classifier's.
            indices: The decisions, or flags for a multi-label model.
            confidences: Those of the decisions, or the probability of every tag.
            ids: The rows' ids, if they were sent.
        """
        self._uncounted += indices, confidences
        self._rows_until_count -= indices.size
        if self._rows_until_count <= 0:
            self._count(outputs)
        if ids is None and self._skip >= len(indices):
            self._skip -= len(indices)
            return
        draws = self._rng.random(len(indices))
        if ids is None:
            chances = np.full(len(indices), self._uniform)
            draws[: self._skip] = 1  # `_skip` has settled that these go, and that the next stays.
            draws[self._skip] *= self._uniform
            self._skip = int(self._rng.geometric(self._uniform)) - 1
        else:
            chances = self._with_id.take(_decided(indices, self._totals), mode="clip")
        if len(rows := (draws < chances).nonzero()[0]):
            served = _Piece(
                draws, chances, indices, confidences, ids or [None] * len(draws), outputs
            )
            self._pieces.append(served.take(rows))

    def totals(self) -> Totals:
        if self._uncounted:
            indices, confidences = (np.concatenate(self._uncounted[at::2]) for at in (0, 1))
            for piece in self._pieces[-1:]:
                self._row_bytes = max(self._row_bytes, row_bytes(piece.outputs))
            decisions = np.bincount(indices) if indices.ndim == 1 else indices.sum(axis=0)
            confidence = float(_row_confidences(indices, confidences).sum(dtype=np.float64))
            self._totals += Totals(len(indices), len(indices) / self._room, confidence, decisions)
            self._uncounted.clear()
        return self._totals

    def rows(self) -> list[SampledRows]:
        """The rows to write: those whose draws are still low enough, in a part for each layout."""
        totals, groups, parts = self.earlier + self.totals(), defaultdict(list), []
        for piece in self._pieces:
            if piece.ids[0] is None:  # Most of these go, and copying wide rows is the cost.
                piece = piece.take(np.flatnonzero(piece.draws < totals.uniform))
            groups[layout(piece.outputs)].append(piece)
        for pieces in groups.values():
            *columns, ids, outputs = zip(*pieces, strict=True)
            draws, inclusion, indices, confidences = map(np.concatenate, columns)
            if not len(draws):
                continue
            part = SampledRows.of(
                draws,
                inclusion,
                _decided(indices, totals),
                _row_confidences(indices, confidences),
                [each for some in ids for each in some],
                join_outputs(outputs, list(map(len, ids))),
                indices if indices.ndim > 1 else None,
            )
            rare = part.rare_chances(totals, self._settings)
            parts.append(part.thinned(np.maximum(rare, totals.uniform)))
        return list(filter(len, parts))

    @property
    def _room(self) -> float:
        """The rows of a uniform sample."""
        by_size = self._settings.traffic_sample_mb * limits.MIB / max(self._row_bytes, 1)
        return min(self._settings.traffic_sample_rows, by_size)

    def _count(self, outputs: Outputs) -> None:
        """Bring the chances up to date. Until then they are a little high, which biases nothing."""
        self._row_bytes = max(self._row_bytes, row_bytes(outputs))
        of_tags, totals = self._uncounted[0].ndim > 1, self.earlier + self.totals()
        rare = totals.rare(_rare_rows(self._settings, self._row_bytes), of_tags)
        self._uniform, self._with_id = totals.uniform, np.maximum(rare, totals.uniform)
        self._skip = int(self._rng.geometric(self._uniform)) - 1
        self._rows_until_count = int(min(max(totals.served, self._room) / 4, _MOST_UNCOUNTED))


def row_bytes(outputs: Outputs) -> int:
    return 4 * sum(width for _, width in layout(outputs))


def _rare_rows(settings: Settings, size: int) -> float:
    return settings.traffic_sample_mb * limits.MIB / (size + _BOOKKEEPING_BYTES)


def _decided(indices: Vector, totals: Totals) -> Vector:
    if indices.ndim == 1:
        return indices
    order = np.argsort(totals.decisions, kind="stable")
    return np.where(indices.any(axis=1), order[indices[:, order].argmax(axis=1)], len(order))


def _row_confidences(indices: Vector, confidences: Vector) -> Vector:
    """For tags, the mean probability that giving or not giving each one is right."""
    if indices.ndim == 1:
        return confidences
    return np.asarray(np.where(indices, confidences, 1 - confidences).mean(axis=1))


def _fingerprints(outputs: Outputs) -> Vector:
    values = outputs.arrays[outputs.kind]
    values = np.log(values + 1e-12) if outputs.kind == "probabilities" else values.clip(-100, 100)
    direction = np.cos(2.4 * np.arange(values.shape[1], dtype=np.float32))
    return np.einsum("ij,j->i", values, direction / np.linalg.norm(direction)).astype(np.float32)  # type: ignore[no-any-return]


def join_outputs(parts: Sequence[Outputs], lengths: Sequence[int]) -> Outputs:
    """With only the arrays that all of the parts have, at one width."""
    arrays = {}
    for kind in KINDS:
        some = list(map(attrgetter(kind), parts))
        if all(each is not None and each.shape[1] == some[0].shape[1] for each in some):
            arrays[kind] = np.concatenate(some, dtype="<f4")
    columns, amounts = [part.columns for part in parts], None
    if all(each is NO_COLUMNS for each in columns):
        return Outputs.of(arrays)
    if any(each.amounts is not None for each in columns):
        given = zip((each.amounts for each in columns), lengths, strict=True)
        amounts = np.concatenate([np.full(n, np.nan) if a is None else a for a, n in given])
    names = Counter(name for each in columns for name in each.segments)
    segments = {
        name: _join_segment([each.segments.get(name) for each in columns], lengths)
        for name, _ in names.most_common(limits.SEGMENT_COLUMNS)
    }
    return Outputs.of(arrays, RowColumns(amounts=amounts, segments=segments))


def _join_segment(columns: Sequence[Categorical | None], lengths: Sequence[int]) -> Categorical:
    """With only the values that occur, so that those of dropped rows are gone too."""
    used = {c.values[code] for c in columns if c for code in set(c.codes.tolist()) if code >= 0}
    index = {value: code for code, value in enumerate(sorted(used))}
    given = zip(columns, lengths, strict=True)
    codes = np.concatenate([c.positions(index) if c else np.full(n, -1) for c, n in given])
    return Categorical(codes.astype(np.int32), tuple(index))
