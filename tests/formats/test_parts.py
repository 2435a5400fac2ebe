import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

import calibrant
from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.inputs import Head, InputTransform
from calibrant.core.adjuster.steps import Affine
from calibrant.errors import InputError
from calibrant.formats.export import parts, version_file
from tests.support.adjusters import ADJUSTERS, PLAIN, K

WEIGHT = np.arange(6, dtype=">f4").reshape(2, 3).T
ADJUSTER = Adjuster(
    classes=("cat", "chien é", "NA"),
    intake=InputTransform(floor=float("inf"), head=Head(WEIGHT, np.zeros(3))),
    steps=(Affine.of([1, 2, 3], 0.5, "mean"),),
    extras={"odd": Head(np.empty((0, 2), bool), np.array(7))},
)


def test_a_part_comes_back_as_it_went_in():
    data = parts.dump(ADJUSTER, {"method": "mla"})
    back, metadata = parts.parse_with_metadata(data, Adjuster)
    assert metadata == {"method": "mla"}
    assert (back.classes, back.rule, back.intake.floor) == (ADJUSTER.classes, None, float("inf"))
    np.testing.assert_array_equal(back.intake.head.weight, WEIGHT)
    assert back.extras["odd"].bias.shape == ()
    assert parts.dump(back, metadata) == data


def test_every_module_with_stored_parts_is_listed():
    sources = Path(calibrant.__file__).parent.rglob("*.py")
    defining = {str(path) for path in sources if "\n@stored(" in path.read_text()}
    assert defining == {module.__file__ for module in parts.STORED_IN}


def test_the_file_is_ordinary_safetensors():
    np.testing.assert_array_equal(load(parts.dump(ADJUSTER))["part.steps.0.scale"], [1, 2, 3])


def test_no_changed_byte_changes_the_part():
    data = parts.dump(ADJUSTER)
    refused = 0
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        try:
            assert parts.dump(parts.parse(changed)) == data
        except InputError:
            refused += 1
    assert refused > 0.95 * len(data)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "foreign_file"),
        (b"name,count\ncat,3\n", "foreign_file"),
        (save({"logits": np.zeros(3)}), "foreign_file"),
        (parts.dump(Affine.of()), "foreign_file"),
        (parts.dump(ADJUSTER)[:-4], "damaged_file"),
        (parts.dump(ADJUSTER).replace(b'format\\": 2', b'format\\": 3'), "newer_file"),
    ],
    ids=["empty", "text", "dataset", "other part", "cut short", "newer"],
)
def test_other_files_are_refused(data, code):
    with pytest.raises(InputError) as refusal:
        parts.parse(data, Adjuster)
    assert refusal.value.code == code


def test_a_file_in_format_1_keeps_its_answers():
    """Calibrant 0.1.0 wrote both fixtures."""
    path = Path(__file__).parent / "fixtures" / "format-1.safetensors"
    assert b'format\\": 1' in path.read_bytes()
    recorded = json.loads(path.with_suffix(".json").read_text())
    found = calibrant.load(path).predict(recorded["logits"], include=ADJUSTERS["everything"].extras)
    for name, expected in recorded["answers"].items():
        is_real = isinstance(expected[0], float)
        assert list(getattr(found, name)) == (
            pytest.approx(expected, abs=1e-5) if is_real else expected
        )


def test_a_whole_file_that_cannot_predict_is_not_called_damaged():
    with pytest.raises(InputError) as refusal:
        version_file.read(parts.dump(replace(PLAIN, steps=(Affine.of(np.ones(K + 1)),))))
    assert refusal.value.code == "unusable_file"
    assert "damaged" not in str(refusal.value)


def test_our_own_failure_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.delattr(Scored, "confidence")
    with pytest.raises(AttributeError):
        version_file.read(parts.dump(PLAIN))
