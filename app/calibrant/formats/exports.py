"""Open an exported version. Its checksum shows that it is whole, not that it is sound."""

from typing import Any

import numpy as np

from calibrant.core.parts.adjuster import Adjuster
from calibrant.core.predict import INCLUDES, rehearse
from calibrant.errors import InputError
from calibrant.formats import parts
from calibrant.formats.answers import as_document


def read(data: bytes) -> tuple[Adjuster, dict[str, Any]]:
    """The version and its metadata, once it has shown that it can predict."""
    adjuster, metadata = parts.parse_with_metadata(data, Adjuster)
    try:
        with np.errstate(all="ignore"):
            _try_out(adjuster)
    except Exception as error:  # Parts that do not fit together can fail in any way.
        raise InputError(
            code="damaged_file",
            cause=f"The version in the file cannot predict ({str(error)[:200]}).",
            remedy="Export it again, and leave the file as it is.",
        ) from error
    return adjuster, metadata


def _try_out(adjuster: Adjuster) -> None:
    classes, names = len(adjuster.classes), adjuster.decisions
    if classes < 2 or len(set(names)) < len(names) or not all(type(n) is str for n in names):
        raise ValueError("its classes are not two or more different names")
    if not set(adjuster.extras) <= set(INCLUDES):
        raise ValueError("it has an extra that this release does not know")
    if adjuster.prior is not None and not np.isfinite(adjuster.prior.reshape(classes)).all():
        raise ValueError("its class mix is not finite")
    answers = rehearse(adjuster)
    probabilities = answers.arrays["probabilities"]
    if probabilities.shape != (2, classes) or not np.isfinite(probabilities).all():
        raise ValueError("it does not give a probability for each class")
    as_document(answers)
