"""The methods that fit steps or a head, one a module. `auto` chooses among them."""

from calibrant.core.methods import (
    ala,
    beta,
    features,
    isotonic,
    matrix,
    mla,
    one_vs_one,
    spline,
    temperature,
    trained,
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
        vector.COUNT_AWARE,
        vector.METHOD,
        matrix.METHOD,
        features.METHOD,
        trained.LCA_HEAD,
        trained.CSADA,
    )
}
"""Simplest first, which is how `auto` breaks ties. A new method is one module and one line here."""
