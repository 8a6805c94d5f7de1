"""The command's output on a console that cannot show every label."""

import io

import pandas as pd

from seqppl.cli.report import show


def test_a_label_outside_the_encoding_is_escaped(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", console)
    show("Shares", pd.DataFrame({"share": [0.25, 0.75]}, ["été", "雨"]))
    assert console.buffer.getvalue().decode("cp1252").split() == ["Shares", "share", "été", "0.25", r"\u96e8", "0.75"]
