"""The twins of the decision rules and the extras."""

from dataclasses import dataclass
from functools import singledispatch

import numpy as np

from calibrant.core.parts.ancestors import Ancestors
from calibrant.core.parts.costs import DenseCosts, SparseCosts
from calibrant.core.parts.expected_cost import ExpectedCost
from calibrant.core.parts.hierarchy import Hierarchy, Latent, Tree
from calibrant.core.parts.sets import Abstention, Sets
from calibrant.core.parts.strangeness import SKETCH_WIDTH, Bank, Strangeness, sketch_signs
from calibrant.formats.onnx.graph import BOOL, FLOAT, INT, Value


@dataclass(frozen=True, slots=True)
class Decided:
    """The twin of `Scored`. What has one entry a row is a column."""

    classes: int
    raw: Value
    mask: Value
    features: Value | None
    feature_width: int | None
    logits: Value
    probabilities: Value
    decided: Value
    confidence: Value


@dataclass(frozen=True, slots=True)
class Output:
    value: Value
    kind: int
    columns: tuple[int, ...] = ()


@singledispatch
def risks(rule: object, probabilities: Value) -> Value:
    """The expected penalty of each decision. For a hierarchy, up to a constant in each row."""
    raise NotImplementedError(f"{type(rule).__name__} has no ONNX twin")


@risks.register
def _dense_costs(rule: DenseCosts, probabilities: Value) -> Value:
    return probabilities @ rule.matrix.astype(np.float32)


@risks.register
def _sparse_costs(rule: SparseCosts, probabilities: Value) -> Value:
    defaults = rule.defaults.astype(np.float32)
    excess = rule.values - defaults[rule.decided]
    return probabilities.sparse_product(rule.true, rule.decided, excess, defaults)


@risks.register
def _tree(rule: Tree, probabilities: Value) -> Value:
    gains = np.diff(rule.specificity[rule.levels], axis=0, prepend=0.0)
    depths, classes = np.nonzero(gains)
    return _masses(rule, probabilities).sparse_product(
        rule.levels[depths, classes], classes, -gains[depths, classes], np.zeros(gains.shape[1])
    )


@risks.register
def _latent(rule: Latent, probabilities: Value) -> Value:
    classes = np.arange(len(rule.classes))
    return probabilities @ rule.between(classes[:, None], classes)


@singledispatch
def answer(extra: object, rows: Decided) -> Output | None:
    """None where the graph's input does not suit it."""
    raise NotImplementedError(f"{type(extra).__name__} has no ONNX twin")


@answer.register
def _sets(extra: Sets, rows: Decided) -> Output:
    members = (rows.probabilities >= extra.thresholds) & rows.mask.op("Not")
    return Output(members, BOOL, (rows.classes,))


@answer.register
def _abstention(extra: Abstention, rows: Decided) -> Output:
    return Output((rows.confidence < float(extra.threshold)).flat(), BOOL)


@answer.register
def _expected_cost(extra: ExpectedCost, rows: Decided) -> Output:
    return Output(
        risks(extra.costs, rows.probabilities).pick(rows.decided).op("Relu").flat(), FLOAT
    )


@answer.register
def _ancestors(extra: Ancestors, rows: Decided) -> Output:
    levels = extra.hierarchy.levels
    chosen = (rows.decided < rows.classes).where(rows.decided, rows.logits.argmax())
    nodes = chosen.flat().look_up(levels.T)
    sure = _masses(extra.hierarchy, rows.probabilities).pick(nodes) > float(extra.threshold)
    return Output(nodes.pick((sure.cast(INT) * np.arange(len(levels))).reduce("Max")).flat(), INT)


@answer.register
def _strangeness(extra: Strangeness, rows: Decided) -> Output | None:
    centred = rows.raw - rows.raw.reduce("Mean")
    scale, vectors = extra.by_logits, centred
    if rows.features is not None and extra.by_features is not None:
        scale, vectors = extra.by_features, rows.features
        if scale.bank.width != rows.feature_width:
            return None
    distances = _nearest(scale.bank, vectors)
    values = distances / scale.distance_spread - centred.reduce("Max") / scale.top_spread
    beyond = (values - scale.reference[-1]).op("Relu")
    ranks = (values > scale.reference).cast(FLOAT).reduce("Sum") + beyond / (beyond + 1.0)
    return Output((ranks / (len(scale.reference) + 1.0)).flat(), FLOAT)


def _nearest(bank: Bank, vectors: Value) -> Value:
    """The distance from each vector's direction to the `rank`-th nearest in the bank."""
    if bank.width > SKETCH_WIDTH:
        columns, signs = np.arange(bank.width), sketch_signs(bank.width)
        start = np.zeros(SKETCH_WIDTH)
        vectors = vectors.sparse_product(columns, columns % SKETCH_WIDTH, signs, start)
    stored = bank.directions.astype(np.float32)
    stored /= np.maximum(np.linalg.norm(stored, axis=1, keepdims=True), 1e-30)
    alike = vectors / vectors.reduce("L2").op("Max", 1e-30) @ stored.T
    cosines = alike.graph.ops("TopK", 2, alike, [bank.rank], axis=1)[0].reduce("Min")
    return (cosines * -2.0 + 2.0).op("Relu").op("Sqrt")


def _masses(hierarchy: Hierarchy, probabilities: Value) -> Value:
    """The probability of each node."""
    levels = hierarchy.levels
    depths, classes = np.nonzero(np.diff(levels, axis=0, prepend=-1))
    start = np.zeros(len(hierarchy.names))
    return probabilities.sparse_product(classes, levels[depths, classes], 1.0, start)
