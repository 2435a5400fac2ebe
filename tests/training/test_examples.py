"""The CSADA examples run, and the picture shows what it claims."""

import re

from examples import csada_fashion, csada_gaussians, fashion
from tests.support.needs import need


def test_csada_lowers_the_cost_of_the_three_gaussians(tmp_path, capsys):
    csada_gaussians.main(str(tmp_path / "picture.png"))
    before, after = map(float, re.findall(r"test cost ([\d.]+)", capsys.readouterr().out))
    assert after < 0.9 * before
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_the_fashion_example_runs_on_a_few_images(monkeypatch, capsys):
    need(fashion.FOLDER.exists(), "the Debian package dataset-fashion-mnist")
    few = fashion.evaluation_split(13)
    monkeypatch.setattr(csada_fashion, "balanced_split", lambda per_class: few)
    monkeypatch.setattr(csada_fashion, "evaluation_split", lambda: few)
    csada_fashion.main()
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["trained", "control", "CSADA"]
