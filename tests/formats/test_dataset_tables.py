"""Which columns of a table are read, and how untidy it may be."""

import json

import numpy as np
import pandas as pd
import pytest

from calibrant.core.data.spec import ModelSpec
from calibrant.formats import source
from calibrant.formats.datasets.dataset import read_dataset
from calibrant.formats.datasets.layout import ReadOptions
from tests.support.files import PETS, refused, saved, written

LOGITS = [[2.5, -1.25, 0.5], [-3.0, 1.125, 4.0]]


@pytest.fixture
def read(tmp_path):
    def read(text, classes=PETS, name="val.csv", task="multiclass", **options):
        spec = ModelSpec(tuple(classes), task=task)
        return read_dataset(saved(tmp_path, name, text), spec, options=ReadOptions(**options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Validation logits, run 7\n\ncat,dog,bird,label\n2.5,-1.25,.5,cat\n-3,1.125,4,bird",
        "cat,dog,bird,label\n\n2.5,-1.25,.5,cat\n,,,\n  \n-3,1.125,4,bird\n\n",
        ' Cat , DOG ,bird , Label \n 2.5 , -1.25 , .5 , cat \n-3, 1.125, 4, "Bird"\n',
        "label,bird,cat,dog\ncat,.5,2.5,-1.25\nbird,4,-3,1.125\n",
        "id,logit_dog,logit_cat,logit_bird,y_true\n7,-1.25,2.5,.5,0\n9,1.125,-3,4,2\n",
        "Unnamed: 0,sample_id,0,1,2,target\n0,a,2.5,-1.25,.5,0.0\n1,b,-3,1.125,4,2.0\n",
        ",logit_0,logit_1,logit_2,label\n0,2.5,-1.25,.5,0\n1,-3,1.125,4,2\n",
        "class_0,class_1,class_2,class\n2.5,-1.25,.5,cat\n-3,1.125,4,bird\n",
        '"cat" "dog" "bird" "label"\n"1" 2.5 -1.25 .5 "cat"\n"7" -3 1.125 4 "bird"\n',
        '"label"\t"cat"\t"dog"\t"bird"\n"a"\t0\t2.5\t-1.25\t.5\n"b"\t2\t-3\t1.125\t4\n',
        "V1,V2,V3,label\n2.5,-1.25,.5,cat\n-3,1.125,4,bird\n",
        "z(cat),z(dog),z(bird),label\n2.5,-1.25,.5,cat\n-3,1.125,4,bird\n",
        "sep=;\ncat;dog;bird;label\n2,5;-1,25;0,5;cat\n-3;1,125;4;bird\n",
        'cat,dog,bird,label\n"2,5","-1,25","0,5",cat\n-3,"1,125",4,bird\n',
        "cat,dog,bird,label,\r2.5,−1.25,5E-1,cat,\r−3,+1.125,4,bird,\r",
        'id,cat,dog,bird,label\n"one,\ntwo, three",2.5,-1.25,.5,cat\n\nx,-3,1.125,4,bird\n',
        "# cat,dog,bird,label\n2.5,-1.25,.5,0\n-3,1.125,4,2\n",
        'logits,label\n"[2.5, -1.25, 0.5]",cat\n"[-3.     1.125\n  4.   ]",bird\n',
    ],
)
def test_an_ordinary_table_reads_as_a_clean_one(read, text):
    found = read(text)
    assert found.outputs.logits.tolist() == LOGITS
    assert found.labels.tolist() == [0, 2]
    assert not found.warnings


def test_a_prefix_names_the_kind(read):
    found = read("prob_bird,prob_cat,prob_dog\n.5,.25,.25\n0,1,0\n")
    assert found.outputs.probabilities.tolist() == [[0.25, 0.25, 0.5], [1, 0, 0]]


def test_logits_are_preferred_unless_probabilities_are_asked_for(read):
    text = "p_cat,p_dog,p_bird,logit_cat,logit_dog,logit_bird\n.5,.25,.25,2.5,-1.25,.5\n"
    assert read(text).outputs.logits.tolist() == LOGITS[:1]
    assert read(text, kind="probabilities").outputs.arrays.keys() == {"probabilities"}


def test_feature_columns_are_ordered_by_number(read):
    order = [10, 2, 0, 1, 3, 4, 5, 6, 7, 8, 9]
    header = ",".join(f"feature_{number}" for number in order)
    found = read(f"cat,dog,bird,{header}\n1,2,3,{','.join(map(str, order))}\n")
    assert found.outputs.features.tolist() == [list(range(11))]


def test_features_as_many_as_numbered_classes(read):
    found = read("1,0,feature_0,feature_1\n1,2,3,4\n", ("0", "1"))
    assert (found.outputs.logits.tolist(), found.outputs.features.tolist()) == ([[2, 1]], [[3, 4]])


def test_names_that_look_like_other_things_stay_names(read):
    found = read(
        "null,1.0,NA,001,label\n1,2,3,4,NA\n1,2,3,4,001\n1,2,3,4,\n", ("NA", "null", "001", "1.0")
    )
    assert found.outputs.logits[0].tolist() == [3, 1, 4, 2]
    assert found.labels.tolist() == [0, 2, -1]


def test_accents_match_however_they_are_encoded(read):
    found = read("猫,cafe\u0301,label\n1,2,CAFÉ\n", ("café", "猫"))
    assert (found.outputs.logits.tolist(), found.labels.tolist()) == ([[2, 1]], [0])


def test_classes_that_differ_only_in_case_are_kept_apart(read):
    found = read("A,a,label\n1,2,A\n3,4,a\n", ("a", "A"))
    assert (found.outputs.logits.tolist(), found.labels.tolist()) == ([[2, 1], [4, 3]], [1, 0])


@pytest.mark.parametrize("column", ["logit", "score"])
def test_one_column_is_enough_for_a_binary_model(read, column):
    assert read(f"{column},label\n-2,no\n", ("no", "yes")).outputs.logits.tolist() == [[0, -2]]


@pytest.mark.parametrize("column", ["probability", "prob_yes"])
def test_one_probability_is_that_of_the_second_class(read, column):
    found = read(f"{column},label\n.75,no\n", ("no", "yes"))
    assert found.outputs.probabilities.tolist() == [[0.25, 0.75]]


def test_columns_that_are_not_read_are_named(read):
    found = read("id,text,cat,dog,bird,lable\n1,hello,1,2,3,cat\n")
    assert found.warnings[0].startswith("These columns were not read: 'text', 'lable'. If one")


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("cat,dgo,bird\n1,2,3\n", "missing_column", ["'dog'", "'dgo'"]),
        ("cat,dgo,bird\n0,1,2\n3,4,5\n", "missing_column", ["'dog'"]),
        ("cat,dgo,bird,x1,x2,x3\n1,2,3,4,5,6\n", "missing_column", ["'dog'"]),
        ("cat,dog,bird,label,y_true\n1,2,3,0,1\n", "ambiguous_column", ["'y_true'"]),
        ("cat,dog,bird,cat\n1,2,3,4\n", "ambiguous_column", ["'cat'"]),
        ("cat,dog,bird,label,label\n1,2,3,0,1\n", "ambiguous_column", ["'label'"]),
        ("a_cat,a_dog,a_bird,b_cat,b_dog,b_bird\n1,2,3,4,5,6\n", "ambiguous_column", ["'b_cat'"]),
        ("logit_cat,logit_dog,logit_bird,logit_fox\n1,2,3,4\n", "wrong_width", ["'logit_fox'"]),
        ("logit_0,logit_1,logit_2,logit_3\n1,2,3,4\n", "wrong_width", ["4 logits"]),
        ("0.5,1.5,2.5,1\n", "wrong_width", ["4 logits"]),
        ("cat,dog,bird\n1,2,3\n\n1,x,3\n", "not_a_number", ["'x' at line 4, column 'dog'"]),
        ("cat,dog,bird\n1,2,3\n1,,3\n", "not_finite", ["line 3, column 'dog'"]),
        ("cat,dog,bird\n1,2,3\n1,2,NaN\n", "not_finite", ["line 3, column 'bird'"]),
        ("cat,dog,bird\n1,2,3\n1,2\n", "not_finite", ["line 3, column 'bird'"]),
        ("cat,dog,bird\n1,5,2,5,3,5\n", "bad_row", ["Line 2", "6 cells"]),
        ("cat;dog;bird\n1,5;2.5;3\n", "not_a_number", ["'2.5' at line 2"]),
        ('id,cat,dog,bird\n"a,1,2,3\nb,1,2,3\n', "bad_row", ["line 2", "quote"]),
        ('cat,dog,bird,id\n1,2,3,"a\n1,2,3,b\n', "bad_row", ["line 2", "quote"]),
        ("cat,dog,bird,label\n1,2,3,caf\xe9\n".encode("latin-1"), "bad_encoding", ["UTF-8"]),
    ],
)
def test_a_doubtful_table_is_refused_with_the_place(read, text, code, words):
    with refused(code, "val.csv", *words):
        read(text)


def test_lines_are_counted_across_batches(read, monkeypatch):
    monkeypatch.setattr(source, "PIECE_CHARACTERS", 40)
    with refused("not_a_number", "line 103,"):
        read("Title\ncat,dog,bird\n" + "1,2,3\n" * 100 + "1,2,?\n")


@pytest.mark.parametrize("size", range(30, 60, 3))
def test_a_cell_of_many_lines_may_straddle_batches(read, monkeypatch, size):
    monkeypatch.setattr(source, "PIECE_CHARACTERS", size)
    rows = "".join(f'{row},2,3,"one,\r\n""two""\r\n4,5,6,three"\r\n' for row in range(20))
    assert read(f"cat,dog,bird,id\r\n{rows}").outputs.logits[:, 0].tolist() == list(range(20))


def test_long_arrays_as_pandas_prints_them(read):
    logits = np.arange(2000.0).reshape(2, 1000)
    found = read(pd.DataFrame({"logits": list(logits)}).to_csv(), map(str, range(1000)))
    np.testing.assert_array_equal(found.outputs.logits, logits)


def test_a_table_of_twenty_thousand_classes(read):
    classes = [f"n{number:08}" for number in range(20_000)]
    row = ",".join(map(str, range(20_000)))
    found = read(f"{','.join(classes[::-1])},label\n{row},{classes[7]}\n", classes)
    np.testing.assert_array_equal(found.outputs.logits[0], np.arange(20_000)[::-1])
    assert found.labels.tolist() == [7]


@pytest.mark.parametrize("prefix", ["", "logit_"])
def test_numbered_columns_are_refused_where_the_classes_are_numbers_in_another_order(read, prefix):
    def table(*names):
        return ",".join(prefix + name for name in names) + "\n2.5,-1.25,.5\n"

    with refused("ambiguous_column", "registered order"):
        read(table("0", "1", "2"), classes="201")
    assert read(table("2", "0", "1"), classes="201").outputs.logits.tolist() == LOGITS[:1]
    assert read(table("0", "1", "2"), classes="012").outputs.logits.tolist() == LOGITS[:1]


NO_YES = ("no", "yes")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",y_true,y_pred,y_score", "0,{y},1,{p}"),
        ("y_test,y_pred", "{y},{p}"),
        ("true_label,predicted_label,predicted_probability", "{y},{y},{p}"),
        ("Actual,Predicted,Churn_Probability", "{y},1,{p}"),
        ("label,prediction_score_no,prediction_score_yes,prediction_label", "{y},{q},{p},yes"),
        ('"","pred","obs","no","yes","rowIndex","Resample"', '"1","yes","{y}",{q},{p},1,"Fold1"'),
        ("truth,.pred_class,.pred_no,.pred_yes,.row", "{y},yes,{q},{p},1"),
        ("row_ids,truth,response,prob.no,prob.yes", "1,{y},yes,{q},{p}"),
        ("predict,p0,p1,actual", "1,{q},{p},{y}"),
        ("predict,no,yes,target", "yes,{q},{p},{y}"),
        ("label,churn_yes_scores,churn_no_scores", "{y},{p},{q}"),
        ("target,target_1_PREDICTION,target_0_PREDICTION", "{y},{p},{q}"),
        ("class,Scored Labels,Scored Probabilities", "{y},yes,{p}"),
        ("class,P (class=no),P (class=yes)", "{y},{q},{p}"),
        ("label,prob_no", "{y},{q}"),
        ("x1,x2,probability,y", "5,7,{p},{y}"),
        ("label,p1", "{y},{p}"),
    ],
)
def test_the_prediction_tables_of_common_tools(read, header, row):
    rows = (row.format(y=y, p=p, q=1 - p) for y, p in ((1, 0.75), (0, 0.25), (0, 0.5)))
    found = read("\n".join([header, *rows]), NO_YES)
    assert found.outputs.probabilities.tolist() == [[0.25, 0.75], [0.75, 0.25], [0.5, 0.5]]
    assert found.labels.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "line",
    [
        {"scores": [{"label": "yes", "score": 0.75}, {"label": "no", "score": 0.25}]},
        {"prediction": {"displayNames": ["yes", "no"], "confidences": [0.75, 0.25]}},
        {"prediction": {"classes": ["yes", "no"], "scores": [0.75, 0.25]}},
        {"probabilities": {"yes": 0.75}},
    ],
)
def test_scores_that_carry_their_labels(read, line):
    found = read(json.dumps({**line, "label": "no"}), NO_YES, "val.jsonl")
    assert (found.outputs.probabilities.tolist(), found.labels.tolist()) == ([[0.25, 0.75]], [0])


def test_scores_read_as_probabilities_are_pointed_out_and_can_be_overruled(read):
    assert "read as probabilities" in read("score,label\n.2,no", NO_YES).warnings[0]
    assert read("score,label\n.25,no", NO_YES, kind="logits").outputs.logits.tolist() == [[0, 0.25]]


def test_columns_can_be_named_whatever_their_headings(read):
    text = "label,Churn,b,a,c\nbird,dog,2,1,3\n"
    found = read(text, labels="churn", outputs=("a,b,c",))
    assert (found.outputs.logits.tolist(), found.labels.tolist()) == ([[1, 2, 3]], [1])
    found = read("1,2,3,-4\n0,5,6,7\n", labels="column1")
    assert (found.outputs.logits[0].tolist(), found.labels.tolist()) == ([2, 3, -4], [1, 0])
    found = read("dog,cat,bird\n2,1,3\n", outputs=("bird", "dog", "cat"))
    assert found.outputs.logits.tolist() == [[1, 2, 3]]
    with refused("missing_column", "'truth'", "'label', 'Churn', 'b', 'a', 'c'"):
        read(text, labels="truth")


WINNERS = "target,Label,Score\n0,0,.9\n1,0,.6\n1,1,.85\n0,1,.55\n"


@pytest.mark.parametrize(
    ("text", "options", "code", "words"),
    [
        (WINNERS, {}, "ambiguous_column", ["'target', 'Label'", "labels="]),
        (WINNERS, {"labels": "target"}, "predicted_label_score", ["'Score'", "'Label'"]),
        (WINNERS, {"labels": "target", "outputs": ("Score",)}, "predicted_label_score", []),
        (WINNERS.replace("target", "Churn"), {}, "predicted_label_score", ["'Label'"]),
        ("y,predicted_label,probability\n0,0,.9\n1,1,.8", {}, "predicted_label_score", []),
        ("Churn,Label,Score_no,Score_yes\nno,yes,.2,.8", {}, "ambiguous_column", ["'Churn'"]),
        ("y_true,y_pred\n0,0\n1,1\n0,1", {}, "missing_outputs", ["predicted labels"]),
        ("logit,label\n4,1\n-5,-1", {}, "ambiguous_labels", ["±1", "labels_are=signs"]),
        ("no,yes,label\n20,80,1\n65.5,34.5,0\n1,99,1", {}, "percentages_as_logits", ["100"]),
        ("score,label\n" + "85,1\n3.5,0\n" * 20, {}, "percentages_as_logits", []),
        ("true,no,yes\nno,0,1\nyes,20,2", {}, "costs_as_dataset", ["input=logits"]),
        (",yes,no\nyes,0,20\nno,1,0", {}, "costs_as_dataset", []),
        ("prob_x,prob_z,label\n.5,.5,0", {}, "ambiguous_column", ["'prob_x', 'prob_z'"]),
        ("credit_score,label\n700,0", {}, "missing_column", ["'credit_score', 'label'"]),
        ("prob_not_fraud,label\n.2,0", {}, "missing_column", ["outputs="]),
    ],
)
def test_a_binary_table_that_would_be_misread_is_refused(read, text, options, code, words):
    with refused(code, *words):
        read(text, NO_YES, **options)


def test_plus_and_minus_one_are_read_once_they_are_declared(read):
    text = "logit,label\n4,+1\n-5,-1"
    assert read(text, NO_YES, labels_are="signs").labels.tolist() == [1, 0]
    assert read(text, NO_YES, labels_are="indices").labels.tolist() == [1, -1]


def test_row_columns_as_people_write_them(read):
    text = "logit;sample_weight;Balance;who;land\n0,5;2;1.250,50 €;b;NA\n-1;1;3 €;;\n2;1;0;b;FR"
    found = read(text, NO_YES, amounts="balance", groups="who", segments=("land",)).outputs.columns
    assert (found.weights.tolist(), found.amounts.tolist()) == ([2, 1, 1], [1250.5, 3, 0])
    assert found.groups[0] == found.groups[2] != found.groups[1]
    land = found.segments["land"]
    assert (land.values, land.codes.tolist()) == (("FR", "NA"), [1, -1, 0])


def test_a_column_called_weight_is_read_only_when_named(read):
    found = read("logit,label,weight\n2,no,70", NO_YES)
    assert found.outputs.columns.weights is None and "weights=weight" in found.warnings[-1]
    assert read("logit,weight\n2,70", NO_YES, weights="weight").outputs.columns.weights == [70]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("labels", ["cat|bird", ""]),
        ("labels", ['"bird, cat"', "[]"]),
        ("labels", ["cat bird", ""]),
        ("labels", ["\"['cat', 'bird']\"", "[]"]),
        ("labels", ["[1 0 1]", "[0 0 0]"]),
        ("label_dog,label_cat,label_bird", ["0,1,1", "0,0,0"]),
        ("cat,dog,bird", ["True,False,True", "False,False,False"]),
    ],
)
def test_the_labels_of_a_multi_label_table(read, header, cells):
    text = f"p_cat,p_dog,p_bird,{header}\n1,.5,.75,{cells[0]}\n0,0,0,{cells[1]}\n"
    found = read(text, task="multilabel")
    assert found.labels.tolist() == [[1, 0, 1], [0, 0, 0]] and not found.warnings
    assert found.outputs.probabilities.tolist() == [[1, 0.5, 0.75], [0, 0, 0]]


def test_a_workbook_is_read_as_its_csv_is(read):
    frame = pd.DataFrame(LOGITS, columns=PETS).assign(label=["cat", None], note=["a\tb", '"c'])
    found = read(written(frame.to_excel, startrow=2), name="val.xlsx", segments=("note",))
    assert found.outputs.logits.tolist() == LOGITS
    assert found.labels.tolist() == [0, -1]
    assert found.outputs.columns.segments["note"].values == ('"c', "a\tb")


def test_decimal_commas_are_not_taken_for_row_names(read):
    with refused("bad_row", "Line 2"):
        read("id,label,logit\n1,0,0,8\n2,1,1,5\n", ("no", "yes"))


@pytest.mark.parametrize("rows", ["no,0,1\nyes,50,2", "yes,50,2\nno,0,1"])
def test_costs_with_unheaded_rows_and_a_price_for_right_answers_are_no_dataset(read, rows):
    with refused("costs_as_dataset"):
        read(f",no,yes\n{rows}", ("no", "yes"))


def test_flags_beside_predictions_are_the_labels(read):
    found = read("cat,dog,bird,cat_pred,dog_pred,bird_pred\n1,1,0,.5,.25,0", task="multilabel")
    assert found.labels.tolist() == [[1, 1, 0]]
    assert found.outputs.probabilities.tolist() == [[0.5, 0.25, 0]]
