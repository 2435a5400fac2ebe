"""Two adjusters on the same rows."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.intervals import Interval
from calibrant.core.labelled import Labelled
from calibrant.core.parts.adjuster import Adjuster
from calibrant.core.problem import Facts
from calibrant.core.reports.classes import GroupFigures, by_group
from calibrant.core.reports.figures import Figures, changes, figures
from calibrant.core.scoring import Scores


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """`change` is after less before, with paired 95% intervals. The last three count rows."""

    rows: int
    before: Figures
    after: Figures
    change: dict[str, Interval]
    groups_before: dict[str, GroupFigures | None]
    groups_after: dict[str, GroupFigures | None]
    changed: int
    fixed: int
    broken: int


def compare(after: Adjuster, before: Adjuster, data: Labelled, facts: Facts) -> Comparison:
    new, old = Scores.of([(after, data)]), Scores.of([(before, data)])
    return Comparison(
        rows=len(data),
        before=figures(old, facts),
        after=figures(new, facts),
        change=changes(new, old, facts),
        groups_before=by_group(old, facts),
        groups_after=by_group(new, facts),
        changed=int(np.count_nonzero(new.decided != old.decided)),
        fixed=int(np.count_nonzero(new.correct & ~old.correct)),
        broken=int(np.count_nonzero(old.correct & ~new.correct)),
    )
