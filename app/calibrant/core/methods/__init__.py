"""The methods that fit steps or a head, one a module. `auto` chooses among them."""

from calibrant.core.methods import (
    ala,
    beta,
    count_aware,
    csada,
    features,
    isotonic,
    lca_head,
    matrix,
    mla,
    one_vs_one,
    spline,
    temperature,
    vector,
)
from calibrant.core.methods.base import Method

CALIBRATORS: dict[str, Method] = {
    method.name: method
    for method in (
        temperature.METHOD,
        ala.METHOD,
        mla.METHOD,
        beta.METHOD,
        spline.METHOD,
        one_vs_one.METHOD,
        isotonic.METHOD,
        count_aware.METHOD,
        vector.METHOD,
        matrix.METHOD,
        features.METHOD,
        lca_head.METHOD,
        csada.METHOD,
    )
}
"""Simplest first. A new method is one module and one line here."""
