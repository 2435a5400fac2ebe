import numpy as np
import pytest

import calibrant
from calibrant.errors import InputError
from tests.support.tasks import PRIOR, biased

pytestmark = pytest.mark.filterwarnings("ignore:Nothing was validated")


def test_the_mean_probabilities_become_the_prior_without_labels():
    logits, labels = biased()
    version = calibrant.fit(logits=logits, method="match-prior", prior=PRIOR)
    answers = version.predict(logits, include="probabilities")
    assert answers.probabilities.mean(axis=0) == pytest.approx(PRIOR, abs=1e-3)
    assert np.mean(answers.indices == labels) > 0.8 > 2 * np.mean(logits.argmax(axis=1) == labels)
    assert version.metrics is None
    assert version.warnings[-1].startswith("Nothing was validated")


@pytest.mark.parametrize(
    ("options", "code"),
    [({}, "missing_prior"), ({"prior": "balanced", "coverage": 0.9}, "missing_labels")],
)
def test_it_needs_a_prior_and_can_promise_nothing(options, code):
    with pytest.raises(InputError) as raised:
        calibrant.fit(logits=biased(20)[0], method="match-prior", **options)
    assert raised.value.code == code
