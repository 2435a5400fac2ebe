"""Matching what people type to class names and column headings."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from calibrant.core.outputs import KINDS, Kind
from calibrant.errors import InputError


def tidy(text: str) -> str:
    """`text` without what a reader cannot see: stray spaces, and how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\ufeff\u200b").split())


def heading(text: str) -> str:
    """A column's name without case or word separators, so that `Class Name` is `class_name`."""
    return re.sub(r"[\s_-]+", "", _caseless(text))


def quoted(text: str) -> str:
    """A user's text, fit for a message."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names, for a message."""
    found = list(names)
    shown = ", ".join(quoted(name) for name in found[:most])
    return shown if len(found) <= most else f"{shown} and {len(found) - most:,} more"


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


class Names:
    """Finds a name as it is written; failing that, the only one that differs in spaces or case."""

    def __init__(self, names: Sequence[str]) -> None:
        self._spellings = [(spell, _positions(names, spell)) for spell in (str, tidy, _caseless)]

    def find(self, text: str) -> int | None:
        for spell, positions in self._spellings:
            if (position := positions.get(spell(text))) is not None:
                return position
        return None


def _positions(names: Sequence[str], spell: Callable[[str], str]) -> dict[str, int | None]:
    positions: dict[str, int | None] = {}
    for position, name in enumerate(map(spell, names)):
        positions[name] = None if name in positions else position
    return positions


Role: TypeAlias = Kind | Literal["labels"]

_NAMES: dict[Role, str] = {
    "logits": "logits logit log_probs log_prob log_proba log_probabilities log_probability",
    "probabilities": "probabilities probability probs prob probas proba p y_prob y_proba "
    "y_pred_proba pred_probs pred_proba predict_proba",
    "features": "features feature feats feat embeddings embedding emb",
    "labels": "labels label y_true true_label true_class ground_truth label_ids label_id targets "
    "target y class",
}
_ROLES = {heading(name): role for role, names in _NAMES.items() for name in names.split()}
# Beside `y_true`, `label` may well be the prediction, so neither outranks the other.
_FOREMOST = {*KINDS, "labels", "label", "ytrue", "truelabel", "trueclass", "groundtruth"}
_ID = re.compile(r"|#|unnamed:\d+|indexlevel\d+|(.*\W)?(id|ids|idx|index|row|uuid|key)")


def role_of(name: str) -> Role | None:
    return _ROLES.get(heading(name))


def is_id(name: str) -> bool:
    """Whether this is a data frame's index or a row's id, which nobody expects to be read."""
    return any(_ID.fullmatch(text) for text in (heading(name), name.lower().replace("_", " ")))


def assign_roles(names: Iterable[str]) -> dict[Role, str]:
    """The name that plays each role. The role's own name outranks its synonyms."""
    candidates: dict[Role, list[str]] = {}
    for name in names:
        if role := role_of(name):
            candidates.setdefault(role, []).append(name)
    for role, found in candidates.items():
        found[:] = [name for name in found if heading(name) in _FOREMOST] or found
        if len(found) > 1:
            cause = f"Any of {listed(found)} could be the {role}."
            raise InputError("ambiguous_column", cause, f"Call exactly one of them `{role}`.")
    return {role: found[0] for role, found in candidates.items()}


def wanted(found: Mapping[Role, object], kind: Kind | None) -> list[Kind]:
    """The outputs to keep. Of logits and probabilities it is the logits, unless `kind` says not."""
    spare = "logits" if kind == "probabilities" else "probabilities"
    has_both = "logits" in found and "probabilities" in found
    return [each for each in KINDS if each in found and not (has_both and each == spare)]


def ignored(names: Iterable[str], what: str) -> list[str]:
    """A warning of those names that someone may have meant to be read."""
    unread = [name for name in names if not is_id(name)]
    return [f"These {what} were not read: {listed(unread)}."] if unread else []
