"""The ONNX equivalent of each step, decision rule and optional output."""

from dataclasses import dataclass, replace
from functools import reduce, singledispatch
from itertools import pairwise

import numpy as np

from calibrant.core.adjuster.adjuster import (
    Adjuster,
    KeptDecisions,
    MacroF1,
    TagThresholds,
    Threshold,
)
from calibrant.core.adjuster.base import Penalty
from calibrant.core.adjuster.costs import AmountCosts, DenseCosts, ExpectedCost, SparseCosts
from calibrant.core.adjuster.hierarchy import Hierarchy, Latent, Tree
from calibrant.core.adjuster.inputs import LARGEST_LOG_ODDS, NEAREST_TO_ONE, Head
from calibrant.core.adjuster.one_vs_one import LIFT, OneVsOne, most_counted, simplex_angle
from calibrant.core.adjuster.pooled import LEAST_SCALE, SegmentScaling, TagScaling
from calibrant.core.adjuster.steps import Affine, Anchor, Average, GapCurve, Matrix, OddsCurve
from calibrant.core.arrays import Vector
from calibrant.core.outputs import MASKED_BELOW, Kind
from calibrant.core.uncertainty.abstention import Abstention
from calibrant.core.uncertainty.ood import SKETCH_WIDTH, KnnOodScorer, NeighborIndex, sketch_signs
from calibrant.core.uncertainty.operating_points import LOG_ODDS_LIMIT
from calibrant.core.uncertainty.sets import Ancestors, Sets
from calibrant.errors import InputError
from calibrant.formats.export.onnx_graph import BOOL, FLOAT, INT, Value


@singledispatch
def apply(step: object, logits: Value) -> Value:
    raise NotImplementedError(f"{type(step).__name__} has no ONNX equivalent")


def _after(logits: Value, step: object) -> Value:
    return apply(step, logits)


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
def _average(step: Average, logits: Value) -> Value:
    total = logits.graph.constant(np.maximum(step.floor, np.finfo(np.float32).tiny))
    for steps, weight in zip(step.members, step.weights.tolist(), strict=True):
        total += reduce(_after, steps, logits).op("Softmax", axis=1) * weight
    return total.op("Log")


@apply.register
def _segment_scaling(step: SegmentScaling, logits: Value) -> Value:
    scale, shift = logits.graph.constant([1.0]), logits.graph.constant([0.0])
    for effect in step.effects:
        places = logits.graph.constant([0])
        for name, values in effect.columns.items():
            places = places * (len(values) + 1) + logits.graph.segment(name, values)
        scale, shift = scale + places.look_up(effect.slopes), shift + places.look_up(effect.shifts)
    return logits * scale.op("Max", LEAST_SCALE).upright() + shift


@apply.register
def _tag_scaling(step: TagScaling, logits: Value) -> Value:
    given = step.features
    logits = logits.op("Clip", float(given.low), float(given.high))
    probabilities, standardised = _sigmoid(logits), (logits - given.means) / given.deviations
    own = np.square(given.loadings).sum(axis=1)
    features = (
        logits / float(given.unit),
        logits * 2.0 / (logits.op("Abs") + 2.0),
        (probabilities.reduce("Sum") - probabilities + 1.0).op("Log"),
        (standardised @ given.loadings @ given.loadings.T - standardised * own) / (1 - own),
    )
    adjusted = logits.graph.constant(step.coefficients[0])
    for feature, slopes in zip(features, step.coefficients[1:], strict=True):
        adjusted += feature * slopes
    return adjusted


def _sigmoid(logits: Value) -> Value:
    """onnxruntime's own Sigmoid is an approximation that loses small probabilities."""
    return (logits.op("Neg").op("Exp") + 1.0).op("Reciprocal")


@apply.register
def _one_vs_one(step: OneVsOne, logits: Value) -> Value:
    logits = _anchored(logits, "mean" if step.center else "none")
    scores = logits * step.scale
    guess, top = scores.argmax(), scores.reduce("Max")
    winners = _winners(step.log_strengths, logits, scores, guess)
    lifted = winners.equals(guess).where(top, top + (top.op("Abs") + 1.0) * LIFT)
    return scores.op("ScatterElements", winners, lifted, axis=1)


def _winners(log_strengths: Vector, logits: Value, scores: Value, guess: Value) -> Value:
    """The elimination of `OneVsOne._winners`, with all rows compared until the last is settled."""
    classes = len(log_strengths)
    half = simplex_angle(classes) / 2

    def count_wins(
        counted: Value, missed: Value, best: Value, fewest: Value
    ) -> tuple[Value, list[Value]]:
        tilt = ((counted.look_up(log_strengths) - log_strengths) * 0.5).op("Tanh") * half
        ours = (tilt + half).op("Cos") * logits.pick(counted)
        theirs = (tilt - half).op("Cos") * logits
        count = (ours <= theirs).cast(INT).reduce("Sum")
        lead = logits.pick(counted) - logits.pick(best)
        wins_tie = (lead > 0.0) | (lead.equals(0.0) & (counted < best))
        better = (count < fewest) | (count.equals(fewest) & wins_tie)
        best, fewest = better.where(counted, best), better.where(count, fewest)

        strength = counted.look_up(log_strengths)
        equals = (logits.equals(logits.pick(counted)) & strength.equals(log_strengths)).cast(INT)
        missed += (ours >= theirs).cast(INT) * equals.reduce("Sum") + equals * classes
        least = missed.reduce("Min")
        unsettled = (least <= fewest) & (logits.op("Abs").reduce("Max") > 0.0)
        again = unsettled.cast(INT).op("ReduceMax", keepdims=0).cast(BOOL)
        counted = missed.equals(least).where(scores, -np.inf).argmax()
        return again, [counted, missed, best, fewest]

    start = [
        guess,
        guess.per_row(np.ones(classes, int)),
        guess,
        guess.per_row(np.array([classes + 1])),
    ]
    return logits.graph.loop(most_counted(classes), start, count_wins)[2]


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
    """The equivalent of `Scored`. What has one entry a row is a column."""

    adjuster: Adjuster
    given: Value
    kind: Kind
    raw: Value
    mask: Value
    logits: Value
    probabilities: Value
    decided: Value

    @property
    def classes(self) -> int:
        return len(self.adjuster.classes)

    @property
    def confidence(self) -> Value:
        is_class = self.decided < self.classes
        return is_class.where(self.probabilities.pick(is_class.where(self.decided, 0)), 0.0)


@dataclass(frozen=True, slots=True)
class Output:
    value: Value
    kind: int
    columns: tuple[int, ...] = ()


def score(adjuster: Adjuster, given: Value, kind: Kind) -> Decided:
    """The equivalent of `Adjuster.score`, for outputs of this `kind` with a column a class."""
    intake = adjuster.intake
    if kind != "features" and intake.retrained:
        cause = "This version has a retrained head, so it predicts from features."
        raise InputError("missing_features", cause, "Export it for features.")
    if kind == "features" and intake.head is None:
        cause = "This version has no head to turn features into logits."
        raise InputError("missing_head", cause, "Export it for logits or probabilities.")
    raw = apply(intake.head, given) if kind == "features" else given
    if kind == "probabilities":
        raw = raw.op("Max", float(intake.floor)).op("Log")
    mask = raw <= MASKED_BELOW
    if intake.task == "multilabel":
        if kind == "probabilities":
            rest = (given.op("Neg") + 1.0).op("Max", float(max(intake.floor, NEAREST_TO_ONE)))
            raw -= rest.op("Log")
        else:
            raw = raw.op("Clip", -float(LARGEST_LOG_ODDS), float(LARGEST_LOG_ODDS))
        logits = reduce(_after, adjuster.steps, raw)
        probabilities, decided = _sigmoid(logits), logits >= 0.0
    else:
        mean = mask.where(0.0, raw).reduce("Sum") / mask.op("Not").cast(FLOAT).reduce("Sum")
        raw = mask.where(mean, raw)
        logits = mask.where(-np.inf, reduce(_after, adjuster.steps, raw))
        probabilities, decided = mask.where(0.0, logits.op("Softmax", axis=1)), logits.argmax()
    rows = Decided(adjuster, given, kind, raw, mask, logits, probabilities, decided)
    return rows if adjuster.rule is None else replace(rows, decided=decide(adjuster.rule, rows))


@singledispatch
def decide(rule: object, rows: Decided) -> Value:
    """The index of each row's decision."""
    raise NotImplementedError(f"{type(rule).__name__} has no ONNX equivalent")


@decide.register
def _least_penalty(rule: Penalty, rows: Decided) -> Value:
    barred = rows.mask.where(np.inf, 0.0).op("Pad", [0, 0, 0, len(rule.actions)])
    return (risks(rule, rows.probabilities) + barred).op("ArgMin", axis=1)


@decide.register
def _threshold(rule: Threshold, rows: Decided) -> Value:
    others = rows.logits.graph.op(
        "Where", np.arange(rows.classes) == rule.index, -np.inf, rows.logits
    )
    reached = rows.probabilities.columns([rule.index]) >= float(rule.threshold)
    flagged = (reached | (others.reduce("Max") <= -np.inf)) & rows.mask.columns([rule.index]).op(
        "Not"
    )
    return flagged.where(rule.index, others.argmax())


@decide.register
def _macro_f1(rule: MacroF1, rows: Decided) -> Value:
    return rows.mask.where(-np.inf, rows.probabilities * rule.scale - rule.shift).argmax()


@decide.register
def _tag_thresholds(rule: TagThresholds, rows: Decided) -> Value:
    return rows.probabilities >= rule.thresholds


@decide.register
def _kept(rule: KeptDecisions, rows: Decided) -> Value:
    return score(rule.adjuster, rows.given, rows.kind).decided


@singledispatch
def risks(rule: object, probabilities: Value) -> Value:
    """The expected penalty of each decision. For a hierarchy, up to a constant in each row."""
    raise NotImplementedError(f"{type(rule).__name__} has no ONNX equivalent")


@risks.register
def _dense_costs(rule: DenseCosts, probabilities: Value) -> Value:
    return probabilities @ rule.matrix.astype(np.float32)


@risks.register
def _amount_costs(rule: AmountCosts, probabilities: Value) -> Value:
    amounts = probabilities.graph.row_column("amounts", FLOAT).upright()
    fixed, variable = (probabilities @ t.astype(float) for t in (rule.matrix, rule.per_amount))
    return variable * amounts + fixed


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
    raise NotImplementedError(f"{type(extra).__name__} has no ONNX equivalent")


@answer.register
def _sets(extra: Sets, rows: Decided) -> Output:
    graph = rows.logits.graph
    if extra.segments:
        found = [graph.segment(s.column, s.values).look_up(s.thresholds) for s in extra.segments]
        thresholds = graph.op("Min", *found).upright()
    else:
        thresholds = graph.constant(extra.thresholds)
    members = (rows.probabilities >= thresholds) & rows.mask.op("Not")
    return Output(members, BOOL, (rows.classes,))


@answer.register
def _abstention(extra: Abstention, rows: Decided) -> Output:
    if extra.with_features is not None and rows.kind == "features":
        extra = extra.with_features
    chance = rows.confidence.flat()
    if extra.ood_weights is not None:
        ood = answer(rows.adjuster.extras["ood_scores"], rows)
        if ood is None:
            cause = "This version abstains by other features than those that its head reads."
            raise InputError("wrong_width", cause, "Export it for logits or probabilities.")
        first, second = (_log_odds(each) for each in (chance, ood.value))
        intercept, *slopes = extra.ood_weights.tolist()
        chance = _sigmoid(first * slopes[0] + second * slopes[1] + intercept)
    return Output(chance < float(extra.threshold), BOOL)


def _log_odds(chance: Value) -> Value:
    bounded = [
        each.op("Clip", LOG_ODDS_LIMIT, 1 - LOG_ODDS_LIMIT)
        for each in (chance, chance.op("Neg") + 1.0)
    ]
    return (bounded[0] / bounded[1]).op("Log")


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
def _ood_scores(extra: KnnOodScorer, rows: Decided) -> Output | None:
    centred = rows.raw - rows.raw.reduce("Mean")
    scale, vectors = extra.by_logits, centred
    if rows.kind == "features" and extra.by_features is not None:
        scale, vectors = extra.by_features, rows.given
        if (head := rows.adjuster.intake.head) and scale.bank.width != head.width:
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
