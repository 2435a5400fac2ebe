"""Predictions from an adjuster and a classifier's outputs, for the library and the service."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, KeptDecisions, Scored
from calibrant.core.adjuster.pooled import apply_steps
from calibrant.core.arrays import NUMPY, Vector, row_slices
from calibrant.core.data.checks import checked_outputs
from calibrant.core.data.priors import NamedPrior, read_prior
from calibrant.core.outputs import NO_COLUMNS, Categorical, Kind, Outputs, RowColumns
from calibrant.errors import InputError

ALWAYS_OFFERED = ("probabilities", "logits")
BY_CLASS = (*ALWAYS_OFFERED, "sets")
"""The answers that have a column for each class."""

_HOW_TO_GET = {
    "sets": 'Fit again with a `coverage`, such as {"coverage": 0.9}.',
    "abstain": 'Fit again with a `target_accuracy`, such as {"target_accuracy": 0.95}.',
    "ancestors": "Store the model's hierarchy, then fit again.",
    "expected_cost": "Store the model's costs, then fit again.",
    "ood_scores": "Fit a version on a labelled dataset, which becomes the scores' reference. "
    "An export of a version from 0.1.0 leaves them out unless it is asked for its rows.",
}
INCLUDES = (*ALWAYS_OFFERED, *_HOW_TO_GET)

_NARROW_RUN = 1 << 16
"""The most rows to answer at once. With few classes, this many measured fastest."""

_FEW = 16
"""Up to this many ranks, repeated argmax is faster than a sort."""


@dataclass(frozen=True, slots=True)
class PredictionArrays:
    """Arrays by name, each with one entry a row.

    `indices` and `confidences` are always there; `top_k` adds `top_k_indices` and
    `top_k_confidences`; `include` adds its names. For a multi-label model, `indices` is a flag for
    each tag and `confidences` is each tag's probability.
    """

    arrays: Mapping[str, Vector]
    adjuster: Adjuster = field(repr=False)

    def __len__(self) -> int:
        return len(self.arrays["indices"])


@dataclass(frozen=True, slots=True)
class Predictor:
    """An adjuster and what is asked of it. Make one with `asking`, which checks the request.

    Example:
        predictor = Predictor.asking(adjuster, top_k=3, include=["probabilities"])
        answers = predictor(predictor.checked({"logits": logits})).arrays
    """

    adjuster: Adjuster
    top_k: int = 0
    include: tuple[str, ...] = ()

    @classmethod
    def asking(
        cls,
        adjuster: Adjuster,
        top_k: int | None = None,
        include: Iterable[str] = (),
        prior: NamedPrior | None = None,
    ) -> "Predictor":
        """A predictor, or a refusal of what this version does not offer.

        Args:
            adjuster: The version.
            top_k: How many of each row's best decisions to list.
            include: The optional outputs: names, or names joined by commas.
            prior: A class prior to use in place of the version's own.
        """
        if top_k is not None and top_k < 1:
            raise InputError("bad_top_k", f"`top_k` is {top_k}.", "Ask for 1 or more.")
        names = [name for entry in include for name in entry.replace(",", " ").split()]
        if adjuster.intake.task == "multilabel":
            unoffered = [name for name in names if name in _HOW_TO_GET]
            refuse_for_tags([*unoffered, *["prior"] * (prior is not None)])
        for name in names:
            if name not in ALWAYS_OFFERED and name not in adjuster.extras:
                raise _not_offered(name, adjuster)
        if "abstain" in adjuster.extras:
            names.append("abstain")
        return cls(
            adjuster if prior is None else _under(prior, adjuster),
            min(top_k, len(adjuster.decisions)) if top_k else 0,
            tuple(dict.fromkeys(names)),
        )

    @property
    def values_a_row(self) -> int:
        """The most numbers and names that the answer for one row can hold."""
        wide = sum(name in BY_CLASS for name in self.include)
        wide += 3 * (self.adjuster.intake.task == "multilabel")
        return 3 + 3 * self.top_k + len(self.include) + wide * (len(self.adjuster.classes) - 1)

    @property
    def needs(self) -> tuple[str, ...]:
        """What a request must carry: "features", "amounts" or "segments.NAME"."""
        return self.adjuster.needs_for(self.include) if self.include else self.adjuster.needs

    def checked(
        self, arrays: Mapping[str, Vector] | Mapping[Kind, Vector], columns: RowColumns = NO_COLUMNS
    ) -> Outputs:
        """A caller's arrays and checked row columns as outputs, or a refusal that says why not."""
        intake = self.adjuster.intake
        outputs = checked_outputs(
            arrays,
            len(self.adjuster.classes),
            intake.head.width if intake.head else None,
            task=intake.task,
            fitted_on=intake.kind or "logits",
        )
        if needs := self.needs:
            require_columns(needs, columns)
        return outputs if columns is NO_COLUMNS else replace(outputs, columns=columns)

    def __call__(self, outputs: Outputs) -> PredictionArrays:
        """Answer for checked outputs of any float type, a cache-sized run of rows at a time."""
        if not (self.top_k or self.include) and (arrays := _one_row(self.adjuster, outputs)):
            return PredictionArrays(arrays, self.adjuster)
        return PredictionArrays(self._in_runs(outputs, self._answer), self.adjuster)

    def probabilities(self, outputs: Outputs) -> Vector:
        """Only the probabilities, which spares the decisions and the columns that those need."""
        return self._in_runs(outputs, lambda scored: {"": scored.probabilities})[""]

    def _in_runs(
        self, outputs: Outputs, answer: Callable[[Scored], dict[str, Vector]]
    ) -> dict[str, Vector]:
        rows, classes, score = len(outputs), len(self.adjuster.classes), self.adjuster.score
        if rows <= _NARROW_RUN and rows * classes <= NUMPY.chunk_size:
            arrays = answer(score(outputs.map(NUMPY.floats)))
            return {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        arrays = {}
        for run in row_slices(rows, classes, min(NUMPY.chunk_size, _NARROW_RUN * classes)):
            for name, part in answer(score(outputs[run].map(NUMPY.floats))).items():
                if name not in arrays:
                    arrays[name] = np.empty((rows, *part.shape[1:]), part.dtype)
                if part.shape[1:] in ((2,), (3,), (4,)):  # numpy is slow along so short an axis.
                    for column in range(part.shape[1]):
                        arrays[name][run, column] = part[:, column]
                else:
                    arrays[name][run] = part
        return arrays

    def _answer(self, scored: Scored) -> dict[str, Vector]:
        arrays = {"indices": scored.decided, "confidences": scored.confidence}
        if self.top_k:
            ranked = arrays["top_k_indices"] = ranked_decisions(scored, self.top_k)
            is_class = ranked < len(self.adjuster.classes)
            chosen = np.take_along_axis(scored.probabilities, ranked * is_class, axis=1)
            arrays["top_k_confidences"] = is_class * chosen
        for name in self.include:
            extra = self.adjuster.extras.get(name)
            array = getattr(scored, name) if extra is None else extra.answer(scored)
            arrays[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return arrays


def _one_row(adjuster: Adjuster, outputs: Outputs) -> dict[str, Vector] | None:
    """What `Scored` gives for one unmasked row under no rule, in half its time; else None."""
    logits, intake = outputs.logits, adjuster.intake
    given = outputs.probabilities if logits is None else logits
    if given is None or len(given) != 1 or given.dtype != np.float32:
        return None
    if adjuster.rule or intake.retrained or intake.task == "multilabel":
        return None
    if logits is None or outputs.may_mask:
        logits, mask = intake.read(outputs)
        if mask is not None:
            return None
    logits = apply_steps(adjuster.steps, logits, outputs.columns)
    best = logits.argmax(axis=1)
    odds = logits - logits.item(best.item())
    total = np.add.reduce(np.exp(odds, out=odds), axis=1)
    return {"indices": best, "confidences": np.reciprocal(total, out=total)}


def refuse_for_tags(names: Sequence[str]) -> None:
    """Refuse the first of `names`, if there is one, as meaningless for a multi-label model."""
    if names:
        raise InputError(
            code="not_for_multilabel",
            cause=f"`{names[0][:80]}` needs one class a row, and this model is multi-label.",
            remedy="Do without it. Such a model has reports, and thresholds by `f1` or a `target`.",
        )


def require_columns(needs: Iterable[str], columns: RowColumns) -> None:
    """Refuse rows that lack one of the row columns among `needs`, by its name."""
    for need in needs:
        name = need.removeprefix("segments.")
        if need == "amounts" and columns.amounts is None:
            raise InputError(
                code="missing_amounts",
                cause="This version's costs depend on the row, and the rows have no `amounts`.",
                remedy="Send `amounts`, one number a row.",
            )
        if name != need and name not in columns.segments:
            raise InputError(
                code="missing_segments",
                cause=f"This version reads the segment column {name!r}, and the rows lack it.",
                remedy=f"Send {name!r} under `segments` (`segment_{name}` in an npz), one value a "
                "row. A missing or unseen value falls back to all rows.",
            )


def warm_up(adjuster: Adjuster) -> PredictionArrays:
    """Ask for everything about two made-up rows, so that parts build their tables now."""
    kept = adjuster.rule.adjuster if isinstance(adjuster.rule, KeptDecisions) else adjuster
    head = next((each.intake.head for each in (adjuster, kept) if each.intake.retrained), None)
    unknown = Categorical(np.full(2, -1, np.int32), ())
    needs = adjuster.needs_for(adjuster.extras)
    segments = {need.partition(".")[2]: unknown for need in needs if "." in need}
    outputs = Outputs(
        logits=np.eye(2, len(adjuster.classes), dtype=np.float32),
        features=np.eye(2, head.width, dtype=np.float32) if head else None,
        columns=RowColumns(amounts=np.ones(2), segments=segments),
    )
    return Predictor.asking(adjuster, 1, (*ALWAYS_OFFERED, *adjuster.extras))(outputs)


def ranked_decisions(scored: Scored, ranks: int) -> Vector:
    """Each row's best decisions under the version's rule. Ties go to the earlier column."""
    merits = scored.merits
    if ranks > _FEW:
        return np.argsort(-merits, axis=1, kind="stable")[:, :ranks].copy()
    left = np.maximum(merits, np.finfo(merits.dtype).min)  # Masked classes outrank taken ones.
    ranked, rows = np.empty((len(left), ranks), np.int64), np.arange(len(left))
    for rank in range(ranks):
        best = ranked[:, rank] = left.argmax(axis=1)
        left[rows, best] = -np.inf
    return ranked


def _under(prior: NamedPrior, adjuster: Adjuster) -> Adjuster:
    if isinstance(prior, str) and prior != "balanced":
        raise InputError(
            code="bad_prior",
            cause=f"The prior {prior[:40]!r} is not one that a prediction can name.",
            remedy="Give `balanced`, or one share a class; leave it out for the version's own.",
        )
    shares = read_prior(prior, adjuster.classes)
    if adjuster.prior is None or shares is None:
        raise InputError(
            code="unknown_prior",
            cause="This version does not know which class prior its probabilities are for.",
            remedy="Fit a version, and override the prior of that one.",
        )
    return adjuster.for_prior(shares)


def _not_offered(name: str, adjuster: Adjuster) -> InputError:
    if name in _HOW_TO_GET:
        return InputError("not_fitted_for", f"This version has no `{name}`.", _HOW_TO_GET[name])
    return InputError(
        code="unknown_include",
        cause=f"There is nothing called {name[:40]!r} to include.",
        remedy=f"This version offers {', '.join((*ALWAYS_OFFERED, *adjuster.extras))}.",
    )
