import json
import random

import numpy as np
import pytest

from calibrant.errors import InputError
from calibrant.formats.arrays import json_arrays
from calibrant.formats.arrays.json_arrays import JsonRequest

LOGITS = np.random.default_rng(0).standard_normal((12, 4), np.float32)
LOGITS[3, 1] = -np.inf
DOCUMENT = {"ids": ['"logits": [[1], ]}', "]"], "logits": LOGITS.tolist(), "data": list(range(40))}


def read(text, monkeypatch, slice_bytes):
    monkeypatch.setattr(json_arrays, "SLICE_BYTES", slice_bytes)
    try:
        request = JsonRequest(text)
        return [request.array(request.fields[name], name).tolist() for name in ("logits", "data")]
    except (InputError, KeyError) as error:
        return str(error)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("slice_bytes", [1, 30, 100, 700])
def test_slices_give_the_same_arrays(monkeypatch, indent, slice_bytes):
    text = json.dumps(DOCUMENT, indent=indent).encode()
    assert read(text, monkeypatch, slice_bytes) == [DOCUMENT["logits"], DOCUMENT["data"]]


def test_long_arrays_are_lifted_out(monkeypatch):
    monkeypatch.setattr(json_arrays, "SLICE_BYTES", 30)
    fields = JsonRequest(json.dumps(DOCUMENT).encode()).fields
    assert (type(fields["logits"]), type(fields["data"])) == (str, str)
    assert list(fields["ids"]) == DOCUMENT["ids"]


def test_damaged_text_fares_as_it_does_whole(monkeypatch):
    text, rng = json.dumps({**DOCUMENT, "logits": [[1, 2, 3]] * 20}).encode(), random.Random(0)
    for _ in range(3000):
        at, put = rng.randrange(len(text)), rng.choice([b"", *(bytes([c]) for c in b'[],"}{:7')])
        damaged = text[:at] + put + text[at + rng.randrange(3) :]
        sliced, whole = read(damaged, monkeypatch, 20), read(damaged, monkeypatch, 10_000)
        assert sliced == whole or (type(sliced), type(whole)) == (str, str), damaged


@pytest.mark.parametrize("size", [1, 30, 200])
def test_a_list_of_objects_is_cut_only_between_its_entries(monkeypatch, size):
    monkeypatch.setattr(json_arrays, "SLICE_BYTES", size)
    rows = [{"id": "}, {" * (n % 3), "top": [{"a": n}, {"b": [{}, {}]}]} for n in range(30)]
    entries = json_arrays.list_entries(json.dumps(rows).encode(), "rows")
    assert [entry.as_dict() for entry in entries] == rows
