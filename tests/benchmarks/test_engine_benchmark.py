"""The GPU benchmark's one command runs on a CPU too."""

import pytest

from benchmarks import engine, networks

pytest.importorskip("torch")


def test_every_row_is_measured(capsys, monkeypatch):
    monkeypatch.setattr(networks, "resnet50", networks.resnet20)
    engine.main(["--device", "cpu", "--seconds", "0.01"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == 8 + 12 + 4
    assert all(float(figure.split()[0]) > 0 for _, figure, _ in rows)
