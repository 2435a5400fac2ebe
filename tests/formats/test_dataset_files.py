"""Every format gives the same dataset, and a damaged file gives an error rather than a crash."""

import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from calibrant.core.data.spec import ModelSpec
from calibrant.errors import InputError
from calibrant.formats.arrays import binary
from calibrant.formats.arrays.binary import decode_npy
from calibrant.formats.datasets import contents
from calibrant.formats.datasets.dataset import Conversion, opened, read_dataset
from calibrant.formats.datasets.layout import NO_OPTIONS, Layouts, ReadOptions
from calibrant.formats.tables import columnar
from tests.support.files import PETS, WRITERS, dataset, refused, saved, wide, written

SPEC = ModelSpec(PETS)
Z = np.random.default_rng(0).normal(0, 3, (40, 3)).astype(np.float32)
Y = np.arange(40) % 3
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=12)


def assert_same(found, logits=Z, labels=Y):
    np.testing.assert_array_equal(found.outputs.logits, logits)
    np.testing.assert_array_equal(found.labels, labels)
    assert not found.warnings


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_read_in_many_small_batches(tmp_path, monkeypatch, name):
    monkeypatch.setattr(binary, "BLOCK_BYTES", 50)
    monkeypatch.setattr(columnar, "BATCH_ROWS", 7)
    monkeypatch.setattr(columnar, "_OPEN_COLUMNS", 3)
    monkeypatch.setattr("calibrant.formats.source.PIECE_CHARACTERS", 200)
    monkeypatch.setattr(contents, "_BATCH_CHARACTERS", 500)
    assert_same(read_dataset(saved(tmp_path, name, WRITERS[name](Z, Y, PETS)), SPEC))


NAMES = st.sampled_from(
    [
        *("cat", "Dog", "NA", "null", "001", "1.0", "nan", "TRUE", "café", "猫", "кот", "قط"),
        *("tench, Tinca tinca", 'say "hi"', "a;b", "=1+1", "t-shirt", "prob_cat", "id", "class"),
    ]
)


@SEEDED
@given(classes=st.lists(NAMES, min_size=2, max_size=5, unique=True), data=st.data())
def test_any_names_and_values_survive_every_format(tmp_path_factory, classes, data):
    values = st.floats(-1e4, 1e4, width=32) | st.just(-np.inf)
    z = data.draw(arrays(np.float32, (len(classes), len(classes)), elements=values))
    z[:, 0] = 2.5  # So that no row is wholly masked, or could be probabilities.
    y, folder = np.arange(len(classes)), tmp_path_factory.mktemp("round")
    for name, write in WRITERS.items():
        labels_are = "indices" if name.endswith(("npz", "safetensors")) else None
        source = saved(folder, name, write(z, y, classes))
        assert_same(
            read_dataset(source, ModelSpec(tuple(classes)), ReadOptions(labels_are=labels_are)),
            z,
            y,
        )


@pytest.mark.parametrize("name", WRITERS)
def test_damage_is_an_input_error_or_harmless(tmp_path, name):
    whole, rng = WRITERS[name](Z[:6], Y[:6], PETS), np.random.default_rng(1)
    refusals = 0
    for trial in range(24):
        data = bytearray(whole[: rng.integers(len(whole))] if trial % 3 == 0 else whole)
        for position in rng.integers(len(whole), size=2):
            data[position : position + 1] = rng.bytes(1)
        try:
            found = read_dataset(saved(tmp_path, name, bytes(data)), SPEC)
        except InputError as error:
            refusals += 1
            assert name in error.cause and str(tmp_path) not in error.cause
        else:
            assert found.outputs.logits.shape == (len(found.labels), 3)
    assert refusals


def test_a_flipped_bit_in_an_npz_is_found_by_its_checksum(tmp_path):
    data = bytearray(WRITERS["plain.npz"](Z, Y, PETS))
    data[data.index(Z.tobytes()) + 4] ^= 1
    with refused("unreadable", "CRC"):
        read_dataset(saved(tmp_path, "val.npz", bytes(data)), SPEC)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("y.npy", written(np.save, Y)),
        ("y.npy", written(np.save, np.array(PETS)[Y])),
        ("y.npy", written(np.save, np.array(PETS, "S")[Y])),
        ("y.json", Y.tolist()),
        ("y.txt", written(np.savetxt, Y)),
        ("y.csv", pd.Series(np.array(PETS)[Y], name="label").to_csv()),
        ("y.csv", pd.Series(Y, name="y").to_csv(index=False)),
        ("y.parquet", pd.DataFrame({"id": Y * 7, "label": Y}).to_parquet()),
    ],
    ids=lambda value: value if str(value).startswith("y.") else "",
)
def test_parts_named_after_their_arrays(tmp_path, name, labels):
    parts = {"logits": saved(tmp_path, "z.npy", written(np.save, Z))}
    assert_same(read_dataset({**parts, "labels": saved(tmp_path, name, labels)}, SPEC))


def test_an_empty_line_among_labels_is_an_unlabelled_row(tmp_path):
    logits = saved(tmp_path, "z.npy", written(np.save, Z[:3]))
    labels = saved(
        tmp_path, "y.csv", pd.Series(["cat", None, "dog"], name="label").to_csv(index=False)
    )
    assert read_dataset({"logits": logits, "labels": labels}, SPEC).labels.tolist() == [0, -1, 1]


def test_a_bare_array_is_of_the_kind_that_the_caller_names(tmp_path):
    source = saved(tmp_path, "p.npy", written(np.save, [[0.2, 0.3, 0.5]] * 2))
    found = read_dataset(source, SPEC, ReadOptions("probabilities"))
    assert found.outputs.kind == "probabilities" and found.labels.tolist() == [-1, -1]


def test_one_array_of_another_name_is_read_once_its_kind_is_given(tmp_path):
    source = saved(tmp_path, "hf.npz", written(np.savez, output=Z, label_ids=Y))
    with refused("missing_outputs", "'output'"):
        read_dataset(source, SPEC)
    assert_same(read_dataset(source, SPEC, ReadOptions("logits")))


@pytest.mark.parametrize(("name", "delimiter"), [("z.csv", ","), ("z.txt", " ")])
def test_a_matrix_from_savetxt_needs_no_header(tmp_path, name, delimiter):
    source = saved(tmp_path, name, written(np.savetxt, Z, delimiter=delimiter))
    assert_same(read_dataset(source, SPEC), labels=-1)


def test_bfloat16_is_widened_exactly(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save

    logits = torch.from_numpy(Z).bfloat16()
    source = saved(tmp_path, "val.safetensors", save({"logits": logits, "labels": torch.tensor(Y)}))
    assert_same(read_dataset(source, SPEC), logits.float().numpy())


def test_float16_is_kept_and_torch_shares_the_mapping(tmp_path):
    torch = pytest.importorskip("torch")
    logits = dataset(tmp_path, logits=Z.astype(np.float16), labels=Y).outputs.logits
    with warnings.catch_warnings(action="error"):
        tensor = torch.asarray(logits)
    assert logits.flags.writeable and logits.flags.aligned and not logits.flags.owndata
    assert tensor.dtype == torch.float16 and tensor.data_ptr() == logits.ctypes.data


def test_the_stored_file_is_plain_safetensors(tmp_path):
    source = saved(tmp_path, "in.npz", written(np.savez, logits=Z.astype("f2"), features=Z, y=Y))
    with (
        (tmp_path / "out").open("wb") as file,
        opened({"file": source}, Layouts(PETS, None)) as found,
    ):
        Conversion(found, SPEC, NO_OPTIONS).write(file)
    stored = safetensors.numpy.load_file(tmp_path / "out")
    for name, array in {"logits": Z.astype("f2"), "features": Z, "labels": Y}.items():
        np.testing.assert_array_equal(stored[name], array, strict=True)


@pytest.mark.parametrize(
    "logits",
    [
        pa.FixedSizeListArray.from_arrays(Z.ravel(), 3),
        pa.array(list(Z.astype(float)), pa.large_list(pa.float64())),
        pa.FixedShapeTensorArray.from_numpy_ndarray(Z),
    ],
    ids=lambda array: str(array.type)[:20],
)
def test_any_list_column_with_categorical_labels(tmp_path, logits):
    labels = pa.array(np.array(PETS)[Y]).dictionary_encode()
    pq.write_table(pa.table({"output": logits, "label": labels}), tmp_path / "val.parquet")
    assert_same(read_dataset(tmp_path / "val.parquet", SPEC))


@pytest.mark.parametrize("name", ["val.parquet", "val.feather", "val.parquet.gzip"])
def test_the_fields_of_a_struct_are_columns(tmp_path, monkeypatch, name):
    monkeypatch.setattr(columnar, "BATCH_ROWS", 7)
    monkeypatch.setattr(columnar, "_OPEN_COLUMNS", 2)
    logits = wide(Z, Y, PETS)[["bird", "cat", "dog"]].to_dict("records")
    frame = pd.DataFrame({"logits": logits, "label": Y, "source": [{"id": "a"}] * len(Y)})
    write = frame.to_feather if name.endswith("feather") else frame.to_parquet
    assert_same(read_dataset(saved(tmp_path, name, written(write)), SPEC))


def test_spark_vectors_are_lists_unless_they_are_sparse(tmp_path):
    vectors = [{"type": 1, "size": None, "indices": None, "values": row} for row in Z]
    labels = pa.array(Y).cast(pa.decimal128(38, 0))
    pq.write_table(pa.table({"logits": vectors, "label": labels}), tmp_path / "val.parquet")
    assert_same(read_dataset(tmp_path / "val.parquet", SPEC))
    vectors[5] |= {"type": 0, "size": 9, "indices": [1, 4, 7]}
    pq.write_table(pa.table({"features": vectors}), tmp_path / "val.parquet")
    with refused("wrong_type", "Row 5 ", "vector_to_array"):
        read_dataset(tmp_path / "val.parquet", SPEC)


@pytest.mark.parametrize(
    ("names", "labels"), [(["bird", "cat", "dog"], (Y + 1) % 3), (["A", "B", "C"], Y)]
)
def test_a_hugging_face_class_label_means_its_names(tmp_path, names, labels):
    info = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.table(
        {"logits": list(Z), "label": labels}, metadata={"huggingface": json.dumps(info)}
    )
    pq.write_table(table, tmp_path / "val.parquet")
    assert_same(read_dataset(tmp_path / "val.parquet", SPEC))


def test_a_hugging_face_list_of_class_labels_means_their_names(tmp_path):
    info = {"info": {"features": {"labels": {"feature": {"names": ["bird", "cat", "dog"]}}}}}
    columns = {"logits": list(Z[:2]), "labels": [[0, 1], []]}
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps(info)}), tmp_path / "v.pq")
    found = read_dataset(tmp_path / "v.pq", ModelSpec(PETS, task="multilabel"))
    assert found.labels.tolist() == [[1, 0, 1], [0, 0, 0]]


def test_json_lines_may_be_called_json(tmp_path):
    lines = WRITERS["listed.jsonl"](Z, Y, PETS)
    assert_same(read_dataset(saved(tmp_path, "part-00000.json", lines), SPEC))


def test_a_column_of_logits_that_holds_no_lists_is_named(tmp_path):
    content = pd.DataFrame({"logits": ["1 2 3"], "label": [0]}).to_parquet()
    with refused("missing_column", "'logits' does not hold a list"):
        read_dataset(saved(tmp_path, "val.parquet", content), SPEC)


def test_float16_columns_stay_float16(tmp_path):
    source = saved(tmp_path, "val.parquet", wide(Z.astype(np.float16), Y, PETS).to_parquet())
    logits = read_dataset(source, SPEC).outputs.logits
    np.testing.assert_array_equal(logits, Z.astype(np.float16), strict=True)


@pytest.mark.parametrize("name", ["val.parquet", "val.jsonl", "val.json"])
def test_a_short_row_is_refused_by_number(tmp_path, name):
    rows = [[1.0, 2, 3], [1.0, 2], [1.0, 2, 3, 4]]
    frame = pd.DataFrame({"logits": rows})
    content = {
        "val.parquet": frame.to_parquet(),
        "val.jsonl": frame.to_json(orient="records", lines=True),
        "val.json": {"logits": rows},
    }
    with refused("wrong_width", name, "Row 1 ", "2 values"):
        read_dataset(saved(tmp_path, name, content[name]), SPEC)


def test_a_label_may_first_appear_late_in_json_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "_BATCH_CHARACTERS", 1)
    lines = '{"prob": {"dog": 0.5, "cat": 0.25, "bird": 0.25}}\n\n'
    source = saved(tmp_path, "log.jsonl", lines + lines.replace("}}", '}, "label": "dog"}'))
    found = read_dataset(source, SPEC)
    assert found.labels.tolist() == [-1, 1]
    assert found.outputs.probabilities.tolist() == [[0.25, 0.5, 0.25]] * 2


@pytest.mark.parametrize("name", ["val.pt", "val.pth", "val.pkl"])
def test_pickles_are_refused_with_a_line_that_converts_them(tmp_path, name):
    with refused("pickle", name, "np.savez("):
        read_dataset(saved(tmp_path, name, b"anything"), SPEC)


def test_the_line_that_converts_a_torch_file_works(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    torch.save({"logits": torch.tensor(Z, requires_grad=True), "labels": torch.tensor(Y)}, "in.pt")
    with pytest.raises(InputError) as caught:
        read_dataset("in.pt", SPEC)
    eval(caught.value.remedy[caught.value.remedy.index("np.savez") :], {"np": np, "torch": torch})
    assert_same(read_dataset("out.npz", SPEC))


def test_object_arrays_are_refused_unless_they_are_not_wanted(tmp_path):
    names = np.array(PETS, object)[Y]
    with refused("pickle", "'labels' in val.npz", "np.array(a.tolist())"):
        dataset(tmp_path, logits=Z, labels=names)
    found = dataset(tmp_path, logits=Z, labels=np.array(names.tolist()), paths=names)
    assert found.warnings == ("These arrays were not read: 'paths'.",)


@pytest.mark.parametrize(
    ("name", "content", "code", "words"),
    [
        ("val.npz", written(np.savez, Z, Y), "missing_outputs", "'arr_0', 'arr_1'"),
        ("val.npz", written(np.save, Z), "unreadable", "as npz"),
        ("val.npy", written(np.save, Z)[:-4], "unreadable", "shape (40, 3) takes"),
        ("val.npy", written(np.save, Z.astype(complex)), "wrong_type", "complex128"),
        ("val.npy", written(np.save, Z[:0]), "no_rows", "no rows"),
        ("val.npy", written(np.save, 1.0), "wrong_shape", "shape ()"),
        (
            "val.npz",
            written(np.savez, logits=Z, y=(~Y).astype("i4").view("U1")),
            "unreadable",
            "utf",
        ),
        ("val.npy.gz", b"", "unsupported_format", "text formats"),
        ("val.h5", b"", "unsupported_format", ".parquet"),
        ("val.csv", b"", "no_rows", "val.csv"),
        ("val.csv", b"cat,dog,bird\n", "no_rows", "val.csv"),
        ("val.csv.gz", b"cat,dog,bird\n", "unreadable", "gzip"),
        ("val.json", b'{"logits": [[1, 2, 3]], "logits": []}', "invalid_json", "twice"),
        ("val.json", b'{"logits": [[1, "2", 3]]}', "wrong_type", "'2' in column 1"),
        ("val.json", b'{"logits": [[1, [2, 3], 3]]}', "wrong_shape", "lists where"),
        ("val.json", b'{"logits": [[1, 2, 3], "abc"]}', "wrong_type", "Row 1 "),
        ("val.json", b'{"logits": [[1, 2], {"a": 1, "b": 2}]}', "wrong_type", "Row 1 "),
        ("val.jsonl", b'{"logits": [1, 2, 3]}\n{"logits": [1', "invalid_json", "line 2 of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file_and_the_cause(tmp_path, name, content, code, words):
    with refused(code, name, words):
        read_dataset(saved(tmp_path, name, content), SPEC)


@pytest.mark.parametrize("array", [Z, np.asfortranarray(Z), Z.astype(">f2"), Y])
def test_an_npy_body_is_decoded_as_numpy_would(array):
    np.testing.assert_array_equal(decode_npy(written(np.save, array)), array, strict=True)
