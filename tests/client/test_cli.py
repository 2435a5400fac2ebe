import io
import json
import re
import shlex
import typing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.main import get_command

from calibrant import load
from calibrant.cli import build, main
from calibrant.core.version import VersionObjective
from calibrant.demo.files import FILES, write_files
from tests.docs.pages import ROOT


@pytest.fixture
def run(server, tmp_path, monkeypatch, capsys):
    """Run a command line in a folder of the demo's files, expecting the exit status `status`."""
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALIBRANT_URL", server.url)

    def run(line, status=0):
        monkeypatch.setattr("sys.argv", ["calibrant", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return json.loads(out) if "--json" in line else SimpleNamespace(out=out, err=err)

    return run


def test_a_models_whole_life(run, model_name, tmp_path):
    m = model_name
    assert "ankle-boot" in run(f"register {m} classes.csv").out
    for resource in ("costs.csv", "head.npz"):
        run(f"put {m} {resource.partition('.')[0]} {resource}")
    assert run(f"get {m} counts --json")["counts"][-1] == 50
    assert "2,000 rows of logits" in run(f"upload {m} val.npz").out
    assert "level 1, cluster" in run(f"cluster {m} val").out
    (tmp_path / "sparse.csv").write_text("true,predicted,cost\ncoat,shirt,40\n")
    assert "cost 2 unless listed" in run(f"put {m} costs sparse.csv --default 2").out

    fitted = run(
        f"fit {m} val --method mla --param gamma=0.3 --param center=False --promote --json"
    )
    assert (
        fitted["promoted"] and fitted["params"].items() >= {"gamma": 0.3, "center": False}.items()
    )
    job = run(f"fit {m} val --method ala --no-wait --json")["id"]
    assert run(f"wait {job} --json")["result"]["version"] == 2
    assert job in run(f"jobs --model {m}").out
    run(f"cancel {job} --delete")
    run(f"jobs {job}", status=4)

    assert "Live: version 2" in run(f"promote {m} 2").out
    assert run(f"rollback {m} --json")["version"] == 1
    run(f"export {m} --out live.safetensors")
    assert run(f"import {m} live.safetensors --json")["version"] == 3
    run(f"delete {m} version 1 --yes", status=5)
    run(f"delete {m} version 2 --yes")
    assert [version["version"] for version in run(f"versions {m} --json")] == [3, 1]
    assert run(f"adapt {m} val --method temperature --json")["prior"] == "explicit"
    assert "version.promote" in run(f"audit --model {m}").out

    run(f"download {m} val --out val.safetensors")
    run(f"delete {m} dataset val --yes")
    assert run(f"datasets {m} --json") == []
    assert run(f"upload {m} val.safetensors --json")["labelled_rows"] == 2000
    run(f"delete {m} model --yes")
    assert m not in run("models").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("models", "client-fashion"),
        ("models {}", "counts, "),
        ("get {} counts", "5,000"),
        ("datasets {}", "shifted"),
        ("methods", "count-aware"),
        ("workers", "cpu"),
        ("get {} hierarchy", "footwear"),
        ("get {} costs", "ankle-boot"),
        ("versions {}", "live"),
        ("versions {} 0", "raw"),
        ("versions {} 1", "Out of fold"),
        ("predict {} test.npz --top-k 2 --include sets,ood_scores", "3,990 more rows"),
        ("predict {} val.npz --include probabilities", "in JSON: probabilities"),
        ("report {} val", "Weakest classes"),
        ("compare {} shifted", "tail"),
        ("angles {} --1vs1 0.5", "Mean gap"),
        ("estimate {} shifted", "estimated accuracy"),
    ],
)
def test_commands_give_tables_and_json(run, fashion, line, words):
    line = line.format(fashion.name)
    assert words in run(line).out
    assert run(f"{line} --json")


def test_predictions_to_files(run, fashion, val):
    np.save("features.npy", val["features"])
    run(f"predict {fashion.name} features.npy --input features --out a.npz")
    run(f"score {fashion.name} val --out b.npz")
    assert np.mean(np.load("a.npz")["labels"] == np.load("b.npz")["labels"]) > 0.999


def test_a_comparison_is_saved_as_a_page(run, fashion, tmp_path):
    run(f"compare {fashion.name} shifted --version 0 --baseline 1 --html c.html")
    assert '"baseline": {"version": 1' in (tmp_path / "c.html").read_text()


def test_output_survives_an_encoding_that_lacks_its_characters(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    run("methods")
    assert b"Subtracts \\u03b3" in written.getvalue()


def test_late_labels_become_a_dataset(run, model, tmp_path):
    (tmp_path / "rows.csv").write_text("id,cat,dog,bird\na,2,0,0\nb,0,2,0\n007,0,0,2\n")
    run(f"predict {model.name} rows.csv --ids rows.csv")
    (tmp_path / "late.csv").write_text("id,label\n007,bird\na,dog\n")
    assert run(f"label {model.name} late.csv --json")["received"] == 2
    assert run(f"traffic {model.name} --save kept --json")["rows"] == 2
    assert "From 2 late labels" in run(f"traffic {model.name}").out


def test_a_line_from_a_table(run, tmp_path):
    rows = [f"m{i},0.{50 + 5 * i},{3 - i / 4},0.{30 + 5 * i}" for i in range(7)]
    table = ["name,id_accuracy,id_lca,ood_accuracy", *rows, "new,0.625,2.375,"]
    (tmp_path / "zoo.csv").write_text("\n".join(table))
    [estimate] = run("line zoo.csv --json")["estimates"]
    assert estimate["estimate"] == pytest.approx(0.425, abs=0.01)
    assert "leave-one-out" in run("line zoo.csv").out


def test_a_fit_with_no_server_is_the_servers_fit(run, fashion, val, monkeypatch):
    torch.save({name: torch.tensor(array) for name, array in val.items()}, "val.pt")
    monkeypatch.setenv("CALIBRANT_URL", "no server")
    files = "--classes classes.csv --hierarchy hierarchy.csv --costs costs.csv --head head.npz"
    local = run(f"fit val.pt {files} --method mla --coverage 0.9 --out a.safetensors --json")
    assert local["params"] == pytest.approx(fashion.version(1)["params"])
    here = load("a.safetensors").predict(val["logits"], include="sets")
    there = fashion.predict(val["logits"], include="sets")
    assert (here.labels, here.sets) == (there.labels, there.sets)
    run("fit val.npz --classes classes.csv --method ala --out a.onnx")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fit {} val --method mlaa", 3, "Did you mean 'mla'?"),
        ("fit {} val --coverage 90", 2, "write 0.9"),
        ("fit {} val --costs costs.csv", 2, "FILE and --classes"),
        ("fit {}", 2, "FILE and --classes"),
        ("fit val.npz --classes classes.csv --out val.npz", 3, "Use .safetensors"),
        ("fit val.npz --classes classes.csv --prior even", 2, "balanced"),
        ("upload {} absent.npz", 3, "no file at absent.npz"),
        ("upload {} test.npz --name val", 5, "replace"),
        ("predict {} val.npz --out absent/p.csv", 3, "Cannot write"),
        ("report {} val --html r.html --by depth", 2, "not --by"),
        ("report nobody val", 4, "nobody"),
        ("delete {} model val --yes", 2, "nothing else"),
        ("models --url 127.0.0.1", 3, "not an HTTP URL"),
    ],
)
def test_mistakes_get_a_status_and_a_remedy(run, fashion, line, status, words):
    failed = run(line.format(fashion.name), status)
    assert words in failed.err and not failed.out


def test_a_refused_promotion_has_its_own_status(run, model):
    labels = np.arange(90) % 3
    model.upload("d", logits=np.eye(3)[labels] * 2 - 0.5, labels=labels)
    refused = run(f"fit {model.name} d --method ala --param gamma=3 --promote", status=8)
    assert "Not promoted" in refused.out


def test_the_key_comes_from_the_environment(run, start_server, monkeypatch):
    locked = start_server(worker=False, api_key=(key := "k" * 32))
    monkeypatch.setenv("CALIBRANT_API_KEY", "wröng")
    run(f"models --url {locked.url}", status=6)
    monkeypatch.setenv("CALIBRANT_API_KEY", key)
    assert "None yet" in run(f"models --url {locked.url}").out


def test_the_demos_files_never_replace_the_users(run, tmp_path):
    run("demo --files .")
    (mine := tmp_path / "mine").mkdir()
    (mine / FILES[-1]).write_text("precious")
    run("demo --files mine", status=5)
    assert [path.read_text() for path in mine.iterdir()] == ["precious"]


def test_model_names_complete(run, fashion, monkeypatch):
    monkeypatch.setenv("_CALIBRANT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "calibrant report client-fa")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert run("").out.split() == [fashion.name]


def test_every_command_has_help_and_is_in_the_manual(run):
    commands = get_command(build()).commands
    table = (ROOT / "docs" / "cli.md").read_text()
    for name in commands:
        assert re.search(rf"^  {name} +\w", run("--help").out, re.MULTILINE)
        assert re.search(rf"`(calibrant )?{name}[ `]", table), name
    assert "|".join(typing.get_args(VersionObjective)) in run("fit --help").out


def test_a_table_goes_from_its_columns_to_a_threshold(run, model_name, tmp_path):
    m, arrays = model_name, np.load("fraud-val.npz")
    columns = {"risk": "probabilities", "truth": "labels", "via": "segment_channel"}
    pd.DataFrame({k: arrays[v] for k, v in columns.items()}).to_csv("val.csv", index=False)
    (tmp_path / "two.csv").write_text("name\nok\nfraud\n")
    run(f"register {m} two.csv")
    assert "read as classes" in run("inspect two.csv").out
    named = "--labels truth --outputs risk --input probabilities"
    assert re.search(r"via +not read", run(f"upload {m} val.csv {named} --dry-run").out)
    assert run(f"datasets {m} --json") == []
    run(f"upload {m} val.csv {named}")

    asked = "--method beta --target recall=0.8 --target-class fraud --confidence 0.95 --tag run=007"
    there = run(f"fit {m} val {asked} --promote --json")
    here = run(f"fit val.csv --classes two.csv {named} {asked} --json")
    assert there["target"] == {"class": "fraud", "recall": 0.8} and there["confidence"] == 0.95
    assert here["decision"]["threshold"] == pytest.approx(there["decision"]["threshold"], rel=1e-3)
    annotated = run(f"annotate {m} 1 --tag by=me --untag run --description 'week 1' --json")
    assert (there["tags"], annotated["tags"]) == ({"run": "007"}, {"by": "me"})
    assert "Flagging fraud from" in run(f"versions {m} 1").out

    np.save("bare.npy", arrays["probabilities"][:500])
    flagged = np.mean(run(f"predict {m} bare.npy --json")["indices"])
    assert flagged == pytest.approx(
        there["metrics"]["operating_point"]["rate"]["estimate"], abs=0.05
    )
    run(f"export {m} --format triton --out repository/fraud")
    assert 'name: "fraud"' in (tmp_path / "repository/fraud/config.pbtxt").read_text()
    assert (tmp_path / "repository/fraud/1/model.onnx").stat().st_size


def test_requested_labels_may_come_back_in_any_order(run, fashion):
    run(f"request-labels {fashion.name} shifted --rows 200 --out todo.csv")
    todo, classes = pd.read_csv("todo.csv"), np.array(fashion.info().classes)
    todo["label"] = classes[np.load("shifted.npz")["labels"][todo.row]]
    todo.sort_values("row").to_csv("done.csv", index=False)
    measured = run(f"answer-labels {fashion.name} done.csv --json")["accuracy"]
    assert measured["estimate"] == pytest.approx(fashion.report("shifted").accuracy, abs=0.1)
    run(f"request-labels {fashion.name} shifted --out done.csv", status=2)
    todo[1:].to_csv("short.csv", index=False)
    assert "every row" in run(f"answer-labels {fashion.name} short.csv", status=2).err
