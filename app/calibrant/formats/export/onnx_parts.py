"""The ONNX equivalent of each step, decision rule and optional output."""

from dataclasses import dataclass
from functools import singledispatch
from itertools import pairwise

import numpy as np

from calibrant.core.adjuster.costs import DenseCosts, SparseCosts
from calibrant.core.adjuster.hierarchy import Hierarchy, Latent, Tree
from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.one_vs_one import LIFT, OneVsOne, simplex_angle
from calibrant.core.adjuster.steps import Affine, Anchor, GapCurve, Matrix, OddsCurve
from calibrant.core.arrays import Vector
from calibrant.core.uncertainty.abstention import Abstention
from calibrant.core.uncertainty.ancestors import Ancestors
from calibrant.core.uncertainty.expected_cost import ExpectedCost
from calibrant.core.uncertainty.ood import SKETCH_WIDTH, KnnOodScorer, NeighborIndex, sketch_signs
from calibrant.core.uncertainty.sets import Sets
from calibrant.formats.export.onnx_graph import BOOL, FLOAT, INT, Value


@singledispatch
def apply(step: object, logits: Value) -> Value:
    raise NotImplementedError(f"{type(step).__name__} has no ONNX twin")


@apply.register
def _head(step: Head, features: Value) -> Value:
    if step.hidden is not None:
        features = _head(step.hidden, features).op("Relu")
    return features @ step.weight.T + step.bias


@apply.register
def _affine(step: Affine, logits: Value) -> Value:
    return _anchored(logits, step.anchor) * step.scale + step.shift


@apply.register
def _matrix(step: Matrix, logits: Value) -> Value:
    logs = _anchored(logits, "logsumexp")
    both_scales = logs.op("Concat", logs.op("Exp"), axis=1)
    return both_scales @ step.down @ step.up + logits * step.scale + step.shift


@apply.register
def _gap_curve(step: GapCurve, logits: Value) -> Value:
    return _broken_line(logits - logits.reduce("Max"), step.knots, step.slopes)


@apply.register
def _odds_curve(step: OddsCurve, logits: Value) -> Value:
    odds = _broken_line(logits.columns([1]) - logits.columns([0]), step.knots, step.slopes)
    return (odds + float(step.intercept)) * [-0.5, 0.5]


@apply.register
def _duels(step: OneVsOne, logits: Value) -> Value:
    logits = _anchored(logits, "mean" if step.center else "none")
    scores = logits * step.scale
    guess, top = scores.argmax(), scores.reduce("Max")
    winners = _winners(step.log_strengths, logits, scores, guess)
    lifted = winners.equals(guess).where(top, top + (top.op("Abs") + 1.0) * LIFT)
    return scores.op("ScatterElements", winners, lifted, axis=1)


def _winners(log_strengths: Vector, logits: Value, scores: Value, guess: Value) -> Value:
    """The elimination of `Duels._winners`, in which settled rows play on until all are."""
    classes = len(log_strengths)
    half = simplex_angle(classes) / 2

    def play(
        playing: Value, missed: Value, holder: Value, fewest: Value
    ) -> tuple[Value, list[Value]]:
        tilt = ((playing.look_up(log_strengths) - log_strengths) * 0.5).op("Tanh") * half
        ours = (tilt + half).op("Cos") * logits.pick(playing)
        theirs = (tilt - half).op("Cos") * logits
        count = (ours <= theirs).cast(INT).reduce("Sum")
        lead = logits.pick(playing) - logits.pick(holder)
        wins_tie = (lead > 0.0) | (lead.equals(0.0) & (playing < holder))
        better = (count < fewest) | (count.equals(fewest) & wins_tie)
        holder, fewest = better.where(playing, holder), better.where(count, fewest)

        missed = playing.equals(np.arange(classes)).where(
            classes + 1, missed + (ours >= theirs).cast(INT)
        )
        hope = missed.reduce("Min")
        unsettled = (hope <= fewest) & (logits.op("Abs").reduce("Max") > 0.0)
        again = unsettled.cast(INT).op("ReduceMax", keepdims=0).cast(BOOL)
        playing = missed.equals(hope).where(scores, -np.inf).argmax()
        return again, [playing, missed, holder, fewest]

    start = [
        guess,
        guess.per_row(np.ones(classes, int)),
        guess,
        guess.per_row(np.array([classes + 1])),
    ]
    return logits.graph.loop(classes, start, play)[2]


def _anchored(logits: Value, anchor: Anchor) -> Value:
    if anchor == "none":
        return logits
    return logits - logits.reduce("Mean") if anchor == "mean" else logits.op("LogSoftmax", axis=1)


def _broken_line(values: Value, knots: Vector, slopes: Vector) -> Value:
    line = values * 0.0
    for (low, high), slope in zip(pairwise(knots.tolist()), slopes.tolist(), strict=True):
        line += (values.op("Clip", low, high) - min(max(0.0, low), high)) * slope
    return line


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
def _strangeness(extra: KnnOodScorer, rows: Decided) -> Output | None:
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


def _nearest(bank: NeighborIndex, vectors: Value) -> Value:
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
