"""The twins of the steps."""

from functools import singledispatch
from itertools import pairwise

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.parts.affine import Affine, Anchor
from calibrant.core.parts.curve import GapCurve, OddsCurve
from calibrant.core.parts.duels import LIFT, Duels, simplex_angle
from calibrant.core.parts.head import Head
from calibrant.core.parts.matrix import Matrix
from calibrant.formats.onnx.graph import BOOL, INT, Value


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
def _duels(step: Duels, logits: Value) -> Value:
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
