"""Matching what people type to class names and column headings."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import as_float32, row_name
from calibrant.core.outputs import MASKED_BELOW
from calibrant.errors import InputError

KEY = re.compile(r"-?\d+|n\d{8}|/[mgt]/\w+")
"""A number or a well-known id: WordNet's, or Freebase's as in AudioSet and Open Images."""
_LIST_ENTRY = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,|;'"][^,|;]*)""")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\W_]+(?=[^\W\d_])")


@dataclass(frozen=True, slots=True)
class Column:
    """What a column or an array is read as. Without a `role` it is not read."""

    name: str
    role: str | None = None
    class_name: str | None = None


def tidy(text: str) -> str:
    """`text` without what a reader cannot see: stray spaces, and how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\ufeff\u200b").split())


def heading(text: str) -> str:
    """A column's name without case or word separators, so that `Class Name` is `class_name`."""
    return re.sub(r"[\s_.-]+", "", caseless(text))


def quoted(text: str) -> str:
    """A user's text, fit for a message."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names, for a message."""
    found = list(names)
    shown = ", ".join(quoted(name) for name in found[:most])
    return shown if len(found) <= most else f"{shown} and {len(found) - most:,} more"


def split_list(text: str) -> list[str]:
    """The entries of a cell such as `a|b`, `a, b` or `['a', 'b']`."""
    return ["".join(groups).strip() for groups in _LIST_ENTRY.findall(text.strip("[]() "))]


def caseless(text: str) -> str:
    """`text` tidied, and without case or the variant forms of letters."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


_LOOSER: tuple[Callable[[str], str], ...] = (
    str,
    tidy,
    lambda text: unicodedata.normalize("NFKC", text).casefold(),
    lambda text: _BETWEEN_WORDS.sub(" ", text),
)
"""Each step makes more spellings of a name alike."""


class Names:
    """Finds a name as it is written, or else the only one that differs in case or word separators.

    Example:
        >>> Names(["T-shirt/top", "Ankle boot"]).find("ankle_boot")
        1
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._spellings: dict[int, dict[str, int | None]] = {}

    def find(self, text: str) -> int | None:
        """The position of the name, if there is one."""
        for step, loosen in enumerate(_LOOSER):
            if step not in self._spellings:
                self._spellings[step] = _positions(self.names, _LOOSER[: step + 1])
            if (position := self._spellings[step].get(text := loosen(text))) is not None:
                return position
        return None


def _positions(names: Iterable[str], steps: Sequence[Callable[[str], str]]) -> dict[str, Any]:
    for loosen in steps:
        names = map(loosen, names)
    positions: dict[str, int | None] = {}
    for position, name in enumerate(names):
        positions[name] = None if name in positions else position
    return positions


_HEADINGS = {
    "logits": "logits logit log_probs log_prob log_proba log_probabilities log_probability "
    "top_logprobs",
    "probabilities": "probabilities probability probs prob probas proba p y_prob y_probs y_proba "
    "y_pred_prob y_pred_proba pred_prob pred_probs pred_proba predict_proba predicted_prob "
    "predicted_probability predicted_probabilities scored_probabilities",
    "scores": "score scores y_score y_scores confidence confidences pred_score predicted_score "
    "prediction_score model_score",
    "features": "features feature feats feat embeddings embedding emb",
    "labels": "labels label y_true true_label true_labels true_class ground_truth label_ids "
    "label_id targets target y class actual actuals actual_label actual_class truth true obs "
    "observed y_test y_val y_actual true_y gold gold_label",
    "predicted": "pred preds predict predicted prediction predictions y_pred y_hat y_predicted "
    "pred_label pred_class predicted_label predicted_class prediction_label scored_labels response",
    "weights": "weights sample_weight sample_weights",
    "groups": "groups",
    "amounts": "amounts",
}
ROLES = {heading(name): role for role, names in _HEADINGS.items() for name in names.split()}
_ID = re.compile(r"|#|unnamed:\d+|indexlevel\d+|(.*\W)?(id|ids|idx|index|row|uuid|key)")


def role_of(name: str) -> str | None:
    """What a column or an array of this name holds. `scores` may be logits or probabilities."""
    return ROLES.get(heading(name))


def is_id(name: str) -> bool:
    """Whether this is a data frame's index or a row's id, which nobody expects to be read."""
    return any(_ID.fullmatch(text) for text in (heading(name), name.lower().replace("_", " ")))


_NOT_LISTED = -9999.0
"""What OpenAI's API gives as the log probability of a token outside its top 20."""


def filled_rows(
    rows: Iterable[Any],
    classes: Sequence[str] | Names,
    kind: str = "logits",
    task: str = "multiclass",
    first_row: int = 0,
) -> Vector:
    """Rows that list only the likeliest labels, such as a language model's top tokens, as a matrix.

    A class that is left out gets a tenth of the most that it can have had: the least probability
    listed, or an equal share of what the listed ones leave. That depends on the row alone, so a fit
    and a prediction agree. Keys that name one class, as " Yes" and "yes" do, are added together.
    Keys that name none only lower that bound, and a row that lists no class is uniform.

    Args:
        rows: A mapping from label to log probability, logit or probability for each row.
        classes: The model's classes.
        kind: `logits` or `probabilities`.
        task: A multi-label row must list every class, since nothing bounds the others.
        first_row: The number of the first row, for messages.

    Example:
        >>> filled_rows([{"yes": -1.0, "the": -2.0}], ["no", "yes"]).round(1).tolist()[0][1]
        -1.0
    """
    names = classes if isinstance(classes, Names) else Names(classes)
    width, is_logits = len(names.names), kind == "logits"
    columns: dict[Any, int | None] = {}
    found = []
    for number, row in enumerate(rows, first_row):
        scores, least, total = np.full(width, np.nan), math.inf, 0.0
        for key, score in _scores(row, number, kind):
            if key not in columns:
                columns[key] = names.find(str(key))
            if is_logits and MASKED_BELOW < score <= _NOT_LISTED:
                continue
            if (column := columns[key]) is not None:
                add = np.logaddexp if is_logits else np.add
                scores[column] = score if math.isnan(scores[column]) else add(score, scores[column])
            if score > MASKED_BELOW:
                least = min(least, score)
                total += math.exp(min(score, 1)) if is_logits else score
        if missing := np.count_nonzero(is_missing := np.isnan(scores)):
            if task == "multilabel":
                name = quoted(names.names[int(is_missing.argmax())])
                cause = f"{row_name(number)} of `{kind}` has no score for {name}."
                raise InputError("missing_class", cause, "List every class of a multi-label model.")
            share = max(1 - total, 1e-7) / missing
            if not is_logits:  # The row must sum to 1, so the others share all that is left.
                scores[is_missing] = share
            else:  # Values whose exponentials sum to over 1 are logits, which leave no known share.
                bound = least if total > 1.01 else min(least, math.log(share))
                scores[is_missing] = bound - math.log(10)
        found.append(scores)
    return as_float32(kind, np.array(found).reshape(-1, width))


def _scores(row: Any, number: int, kind: str) -> list[tuple[Any, float]]:
    if hasattr(row, "as_dict"):  # simdjson's lazy object.
        limits.within(len(row), limits.COLUMNS, "labels", f"a row of `{kind}`", "List the top few.")
        row = row.as_dict()
    if isinstance(row, Mapping) and all(
        isinstance(score, int | float | np.number) and type(score) is not bool and score < 1e300
        for score in row.values()
    ):
        return [(key, float(max(score, -1e300))) for key, score in row.items()]
    cause = f"{row_name(number)} of `{kind}` is not an object with a number for each label."
    raise InputError("wrong_type", cause, 'Write every row as {"label": -0.2, ...}, or as a list.')
