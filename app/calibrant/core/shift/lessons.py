"""Learning from a model's labelled shifted datasets how the headline errs on that very model.

The error, in units of its doubt, is taken to be a Student-t process over situations. Some of it is
common to all shifts of a model, and some is shared by shifts that look alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.shift.headline import Judgement

_COMMON, _ALIKE, _OWN = 0.15, 0.55, 0.3
"""Shares of the error's variance."""
_REACH = 0.7
"""The root mean square gap between situations at which they stop being alike."""
_PRIOR_LESSONS = 4.0
"""How many lessons the design's own evidence about the error's size counts for."""
_Z = 1.645


@dataclass(frozen=True, slots=True)
class Lesson:
    judgement: Judgement
    error: float
    """The true probit of the accuracy less the estimated one."""
    noise: float
    """The half-width of that due to sampling."""


def taught(judgement: Judgement, lessons: Sequence[Lesson]) -> Judgement:
    if not lessons:
        return judgement
    situations = np.array([each.situation for each in (judgement, *(x.judgement for x in lessons))])
    gaps = np.mean((situations[:, None] - situations) ** 2, axis=2)
    shared = _COMMON + _ALIKE * np.exp(-gaps / (2 * _REACH**2))

    doubts = np.array([max(each.judgement.doubt, 1e-6) for each in lessons])
    errors = _Z * np.array([each.error for each in lessons]) / doubts
    noise = np.array([each.noise for each in lessons]) / doubts
    inverse = np.linalg.inv(shared[1:, 1:] + np.diag(_OWN + noise**2))
    weights = shared[0, 1:] @ inverse
    surprise = (_PRIOR_LESSONS + errors @ inverse @ errors) / (_PRIOR_LESSONS + len(lessons))
    # Clipped, so that one wrongly labelled dataset widens the interval and does little else.
    correction = weights @ np.clip(errors, -4, 4) * judgement.doubt / _Z
    narrowing = np.sqrt((1 - weights @ shared[0, 1:]) * surprise)
    return replace(
        judgement,
        change=judgement.change + float(correction),
        doubt=judgement.doubt * float(narrowing),
    )
