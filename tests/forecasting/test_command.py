"""The command's options for ARIMA and for the parts of a structural model."""

import pandas as pd
import pytest

from seqppl import zoo
from seqppl.cli import main
from seqppl.cli.options import chosen_model, parser


@pytest.mark.parametrize(
    ("line", "model"),
    [
        ("arima nile --order 0,1,1 --seasonal-order 0,1,1,12", zoo.ARIMA((0, 1, 1), (0, 1, 1, 12))),
        ("structural nile --trend damped --seasonal 7:3,365.25:2", zoo.Structural("damped", {7: 3, 365.25: 2})),
        ("structural nile --trend none --cycle --ar 1", zoo.Structural(None, cycle=True, ar=1)),
        ("structural nile --seasonal 4 --varying ~x", zoo.Structural(seasonal=4, varying="~x")),
    ],
)
def test_options_describe_the_model(line, model):
    assert repr(chosen_model(parser().parse_args(["fit", *line.split()]))) == repr(model)


def test_one_number_is_no_order_for_arima(capsys):
    assert main(["fit", "arima", "nile", "--order", "2"]) == 2
    assert "order must be (p, d, q)" in capsys.readouterr().err


def test_arima_has_no_default_order(capsys):
    assert main(["fit", "arima", "nile"]) == 2
    assert "Give --order p,d,q" in capsys.readouterr().err


@pytest.mark.study
def test_arima_is_fitted_and_forecast(tmp_path):
    assert (
        main(
            [
                *["fit", "arima", "nile", "--order", "0,1,1", "--method", "mle", "--forecast", "2", "--quiet", "--out"],
                str(tmp_path),
            ]
        )
        == 0
    )
    # The local level model of the Nile is the same model, and ends at 798.4.
    assert pd.read_csv(tmp_path / "forecast.csv")["mean"].tolist() == pytest.approx([798.4] * 2, abs=0.1)
