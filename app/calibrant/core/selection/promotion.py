"""The promotion guard: whether a new version may replace the live one.

A challenger must take what callers now send and answer what they now ask for. It must then pass
a paired test against the live version, on rows that neither was fitted on.
docs/benchmarks/promotion.md measures how often that admits a worse version or refuses a good one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Threshold
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Problem
from calibrant.core.metrics.curves import operating_point
from calibrant.core.metrics.intervals import difference_interval, mean, mean_and_error, ratio
from calibrant.core.metrics.scores import Decisions, Scores
from calibrant.core.metrics.summary import Bounds, decide_alike
from calibrant.core.predict import require_columns
from calibrant.core.selection.folds import ENOUGH_ROWS, HeldOut
from calibrant.core.version import Version, VersionMetadata, matching_rows
from calibrant.errors import InputError

FEWEST_ROWS = 20
"""No comparison on fewer rows counts. At this size a standard error is itself 16% uncertain."""
FEWEST_ROWS_AGAINST_MORE = 50
"""The same, against a version that was fitted on more rows."""

_Z = 1.645
"""A one-sided test at the 5% level."""
_MARGIN = 0.01
"""The share of the live version's loss that a challenger may exceed it by. Out-of-fold results
come from fits on four fifths of the rows, so they understate the version by about this much."""
_AS_MANY = 0.75
"""A dataset of this share of the live version's rows counts as being as large. Equal datasets
differed by up to a fifth in effective size on the tabular models, once copies were merged."""


@dataclass(frozen=True, slots=True)
class PromotionConditions:
    """What a caller adds to the guard's own conditions."""

    refusal: str | None = None
    """A sentence that says why the version must not be promoted, whatever its metrics."""
    priors: Sequence[Sequence[float]] = ()
    """Further class priors. The version must pass the guard with the rows weighted to each."""


@dataclass(frozen=True, slots=True)
class Verdict:
    promoted: bool
    reason: str

    @classmethod
    def refused(cls, why: str) -> "Verdict":
        return cls(False, f"Not promoted: {why}")


def guard(
    new: Version,
    live: Version,
    held_out: HeldOut,
    scores: Scores,
    problem: Problem,
    priors: Sequence[Sequence[float]] = (),
) -> Verdict:
    """Compare a new version with the live one, on the new version's objective.

    Args:
        new: The challenger, with its out-of-fold results.
        live: The version that it would replace.
        held_out: The challenger's held-out rows.
        scores: Their out-of-fold scores.
        problem: What the challenger was fitted for.
        priors: Further class priors under which it must pass as well.
    """
    if change := next(breaking_changes(new.adjuster, live), None):
        return Verdict.refused(change)
    try:
        ours, theirs = _paired_scores(new, live, held_out, scores, problem)
    except InputError as error:
        return Verdict.refused(f"the live version cannot be scored on this dataset. {error.cause}")

    test = PairedTest.of(new.metadata, live.metadata, problem)
    test = replace(test, live_misses_target=_misses_target(new, theirs, problem))
    # A multi-label version's thresholds follow from its probabilities, so those are what is judged.
    by_f1 = new.metadata.objective == "f1" and problem.spec.task != "multilabel"
    name = "f1" if by_f1 else problem.objective

    bounds = Bounds.of(held_out.parts, live.adjuster)

    def verdict(prior: Vector | None) -> Verdict:
        weights = ours.weights(prior)
        if name == "f1":
            losses = [_f1_losses(each, weights, new.adjuster) for each in (ours, theirs)]
        else:
            losses = [each.losses(problem.objective, problem.spec) for each in (ours, theirs)]
        return test.verdict(name, losses[0], losses[1], weights, ours.columns.groups, bounds)

    if len(ours.labels) < FEWEST_ROWS and len(ours.labels) < len(scores.labels):
        if test.is_equal_refit:
            return Verdict(True, "Promoted: it repeats the live version's fit, on its rows.")
        return Verdict.refused(
            "the live version was fitted on nearly all these rows, and has no out-of-fold results "
            "for them. Compare the two on another dataset."
        )
    found = verdict(problem.prior)
    if found.promoted and not all(verdict(np.array(prior)).promoted for prior in priors):
        return Verdict.refused("its gain does not hold for every plausible class prior.")
    return found


def breaking_changes(new: Adjuster, live: Version) -> Iterator[str]:
    """The ways in which requests that work today would fail, or be misread, under `new`."""
    old = live.adjuster
    for asked in ((), tuple(old.extras)):
        if added := [need for need in new.needs_for(asked) if need not in old.needs_for(asked)]:
            names = ", ".join(f"`{need}`" for need in added)
            yield f"it needs {names} in each request, and the live version does not. {_BY_HAND}"
    # The raw model takes logits and probabilities alike, so the first fit says which are sent.
    if new.input != old.input and (live.metadata.method != "raw" or new.input == "features"):
        yield f"it takes {new.input}, and the live version takes {old.input}. {_BY_HAND}"


_BY_HAND = "Promote it yourself once your callers are ready."


@dataclass(frozen=True, slots=True)
class PairedTest:
    """The test of a challenger's loss against the live version's, and how strict it is."""

    rows: float
    """The challenger's effective number of rows."""
    live_rows: float
    is_same_fit: bool
    """Whether it has the live version's objective and prior, and its method or `auto`."""
    live_misses_target: bool = False
    """Keeping the live version then does harm too, so it gets no benefit of the doubt."""

    @property
    def has_fewer_rows(self) -> bool:
        return self.rows < _AS_MANY * min(self.live_rows, ENOUGH_ROWS)

    @property
    def is_equal_refit(self) -> bool:
        return self.is_same_fit and not self.has_fewer_rows

    @classmethod
    def of(cls, new: VersionMetadata, live: VersionMetadata, problem: Problem) -> "PairedTest":
        rows, live_rows = (
            each.metrics.effective_rows or each.metrics.rows if each.metrics else 0
            for each in (new, live)
        )
        is_same = (new.objective, new.prior) == (live.objective, live.prior)
        is_same &= new.method in (live.method, "auto")
        is_same &= all(live.params.get(name) == pin for name, pin in problem.params.items())
        if is_same and new.prior == "explicit":
            is_same = np.allclose(new.prior_shares or 0, live.prior_shares or 0)
        return cls(rows, live_rows, is_same)

    def verdict(
        self,
        metric: str,
        new: Vector,
        live: Vector,
        weights: Vector,
        groups: Vector | None,
        bounds: Bounds,
    ) -> Verdict:
        """The verdict, from what each row loses under the challenger and the live version."""
        if self.rows < (fewest := FEWEST_ROWS_AGAINST_MORE if self.has_fewer_rows else FEWEST_ROWS):
            return Verdict.refused(
                f"{self.rows:.0f} independent rows are too few to compare it with the live "
                f"version. Fit on {fewest} or more, or promote it yourself."
            )
        ours, theirs = mean(new, weights), mean(live, weights)
        excess, error = mean_and_error(new - live, weights, groups)
        margin = _MARGIN * abs(theirs)
        if self.is_equal_refit or self.live_misses_target:
            passes = excess <= _Z * error + margin
        elif self.has_fewer_rows:
            limits = bounds.for_metric(metric, new, live)
            passes = difference_interval(new - live, weights, groups, limits, z=_Z).high < 0
        else:
            passes = excess <= margin

        if metric in ("accuracy", "balanced_accuracy", "f1"):
            ours, theirs = 1 - ours, 1 - theirs
        reason = (
            f"on held-out rows its {_METRIC_NAMES.get(metric, metric.replace('_', ' '))} is "
            f"{ours:.4g}, against {theirs:.4g} for the live version."
        )
        if passes:
            return Verdict(
                True, f"Promoted: {reason}" + " That is within noise." * (excess > margin)
            )
        if self.has_fewer_rows and excess <= margin:
            reason += (
                f" It was fitted on {self.rows:,.0f} rows and the live version on "
                f"{self.live_rows:,.0f}, so it must be significantly better."
            )
        return Verdict.refused(reason)


_METRIC_NAMES = {"f1": "F1", "lca": "LCA distance"}


def _paired_scores(
    new: Version, live: Version, held_out: HeldOut, scores: Scores, problem: Problem
) -> tuple[Scores, Scores]:
    """Both versions' scores on the same rows, none of them from a fit that saw the row.

    On a row that the live version was fitted on, its own out-of-fold result stands for it. Without
    such a result, the row is left out.
    """
    require_columns(live.adjuster.needs, scores.columns)
    theirs = held_out.under(live.adjuster).scores()
    if problem.objective == "cost" and problem.spec.costs is not None:
        actions = live.adjuster.decisions[len(live.adjuster.classes) :]
        if not set(actions) <= set(problem.spec.costs.actions):
            raise InputError(
                "other_actions", "It decides on actions that the costs no longer price."
            )
    own, known = new.held_out, live.held_out
    if own is None or known is None or own.hashes is None or known.hashes is None:
        return scores, theirs

    places = matching_rows(known.hashes, own.hashes)[own.rows]
    entry_of = np.full(len(known.hashes) + 1, -1)  # The last stands for "no match".
    entry_of[known.rows] = np.arange(len(known.rows))
    entries = entry_of[places]
    shared, decided, log_loss = entries >= 0, theirs.decided.copy(), theirs.log_loss.copy()
    decided[shared], log_loss[shared] = (
        known.decided[entries[shared]],
        known.log_loss[entries[shared]],
    )
    usable = np.flatnonzero(shared | (places < 0))
    return scores[usable], replace(theirs, decided=decided, log_loss=log_loss)[usable]


def _misses_target(new: Version, live: Scores, problem: Problem) -> bool:
    """Whether the live version's decisions significantly miss the challenger's `target`."""
    target, rule = new.metadata.target or {}, new.adjuster.rule
    if not isinstance(rule, Threshold) or len(live.labels) == 0:
        return False
    point = operating_point(new.adjuster, Decisions.of(live, problem.prior), rule.index)
    reached = {"recall": point.recall, "precision": point.precision}
    return point.rate.low > target.get("rate", 1) or any(
        found is not None and found.high < target.get(name, 0) for name, found in reached.items()
    )


def _f1_losses(scores: Scores, weights: Vector, adjuster: Adjuster) -> Vector:
    """1 - F1 plus each row's influence on it, so that F1 can be tested like any mean.

    It is the F1 of the adjuster's threshold class, or else macro F1.
    """
    width = max(len(adjuster.classes), scores.decided.max() + 1)
    sizes = np.bincount(scores.labels, weights, width)
    counted = sizes > 0
    if isinstance(adjuster.rule, Threshold):
        counted = np.arange(width) == adjuster.rule.index
    sizes = sizes + np.bincount(scores.decided, weights, width)
    slopes = ratio(counted / counted.sum(), sizes)
    f1 = ratio(2 * np.bincount(scores.labels, weights * scores.correct, width), sizes)
    gains = 2 * scores.correct * slopes[scores.labels]
    gains -= (f1 * slopes)[scores.labels] + (f1 * slopes)[scores.decided]
    return np.asarray(1 - f1[counted].mean() - gains)


_RARE = 2 / 3
"""A class is rare below this multiple of an even share: under a third of a binary model's rows."""
RECALL_KEPT = 0.8
"""Calibration may change the decisions while the rare classes keep this much of their recall."""
FEW_RARE_ROWS = 10
_RECALL_LOGITS, _RECALL_ROWS = 1 << 18, 4000


def loses_rare_recall(
    new: Adjuster, live: Adjuster, data: LabelledData, prior: Vector | None
) -> bool:
    """Whether the decisions of `new` would cost the rare classes much of their recall under `live`.

    Half of each hit is counted from the labels and half from the calibrated probabilities, so
    that every flagged row is evidence and two positives are enough to decide.
    """
    assert new.prior is not None
    rare = (new.prior < _RARE / data.classes) & (new.prior > 0)
    if not rare.any() or decide_alike(new, live):
        return False
    stride = -(-len(data) // max(_RECALL_LOGITS // data.classes, _RECALL_ROWS))
    data = data if stride == 1 else data.take(np.arange(0, len(data), stride))
    try:
        require_columns(live.needs, data.outputs.columns)
        ours, theirs = (Scores.of([(each, data)]) for each in (new, new.keeping(live)))
    except InputError:  # The live version reads something that these rows lack.
        return False
    flags, earlier = (np.isin(each.decided, np.flatnonzero(rare)).sum() for each in (ours, theirs))
    is_no_gain = flags < earlier or (ours.decided == theirs.decided).all()
    if rare[data.labels].sum() < FEW_RARE_ROWS and is_no_gain:
        return True  # The rows cannot show what becomes of the rare classes.

    weights = ours.weights(prior)

    def hits(scores: Scores) -> Vector:
        credit = weights * (scores.confidence + scores.correct) / 2
        return np.bincount(scores.decided, credit, data.classes)[: data.classes][rare]

    after, before = hits(ours), hits(theirs)
    if (after / new.prior[rare]).sum() < RECALL_KEPT * (before / new.prior[rare]).sum():
        return True
    # The mean can hide one class that loses most of its recall, which enough hits show.
    return bool(((after < before / 2) & (before >= FEW_RARE_ROWS * (weights @ weights))).any())
