"""The ONNX equivalent of each step, decision rule and optional output."""

from dataclasses import dataclass, replace
from functools import singledispatch
from itertools import pairwise

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, KeptDecisions, MacroF1, Threshold
from calibrant.core.adjuster.base import Penalty
from calibrant.core.adjuster.costs import AmountCosts, DenseCosts, SparseCosts
from calibrant.core.adjuster.hierarchy import Hierarchy, Latent, Tree
from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.one_vs_one import LIFT, OneVsOne, simplex_angle
from calibrant.core.adjuster.steps import Affine, Anchor, GapCurve, Matrix, OddsCurve
from calibrant.core.arrays import Vector
from calibrant.core.outputs import MASKED_BELOW, Kind
from calibrant.core.uncertainty.abstention import Abstention
from calibrant.core.uncertainty.ancestors import Ancestors
from calibrant.core.uncertainty.expected_cost import ExpectedCost
from calibrant.core.uncertainty.ood import SKETCH_WIDTH, KnnOodScorer, NeighborIndex, sketch_signs
from calibrant.core.uncertainty.sets import Sets
from calibrant.errors import InputError
from calibrant.formats.export.onnx_graph import BOOL, FLOAT, INT, Value


@singledispatch
def apply(step: object, logits: Value) -> Value:
    raise NotImplementedError(f"{type(step).__name__} has no ONNX equivalent")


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
    """The equivalent of `Scored`. What has one entry a row is a column."""

    classes: int
    given: Value
    kind: Kind
    feature_width: int | None
    raw: Value
    mask: Value
    logits: Value
    probabilities: Value
    decided: Value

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
    intake, classes = adjuster.intake, len(adjuster.classes)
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
    mean = mask.where(0.0, raw).reduce("Sum") / mask.op("Not").cast(FLOAT).reduce("Sum")
    logits = raw = mask.where(mean, raw)
    for step in adjuster.steps:
        logits = apply(step, logits)
    logits = mask.where(-np.inf, logits)
    probabilities = mask.where(0.0, logits.op("Softmax", axis=1))
    width = intake.head.width if intake.head else None
    rows = Decided(classes, given, kind, width, raw, mask, logits, probabilities, logits.argmax())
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
def _ood_scores(extra: KnnOodScorer, rows: Decided) -> Output | None:
    centred = rows.raw - rows.raw.reduce("Mean")
    scale, vectors = extra.by_logits, centred
    if rows.kind == "features" and extra.by_features is not None:
        scale, vectors = extra.by_features, rows.given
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
