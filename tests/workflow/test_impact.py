"""The effect of an intervention, against a forecast from before it."""

import datetime

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import seqppl
from seqppl import zoo
from seqppl.data import as_sequences
from seqppl.data.times.cut import from_time
from seqppl.distributions import Autoregressive

pytestmark = pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
QUIET = {"progress": False}
MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS", name="month")
KNOWN = {"coefficients": [0.6], "mean": 20.0, "noise_sd": 2.0}


@pytest.fixture(scope="module")
def series():
    y = pd.Series(np.random.default_rng(0).normal(20, 2, 40), MONTHS, name="sales")
    y.iloc[30:] += 5
    y.iloc[[12, 33]] = np.nan
    return y


@pytest.fixture(scope="module")
def known(series):
    return seqppl.impact(zoo.AR(1), series, start="2022-07", fixed=KNOWN, **QUIET)


def test_the_effects_are_those_of_the_dense_gaussian_forecast(series, known):
    ahead = np.arange(1, 11)
    weights = np.tril(0.6 ** np.subtract.outer(ahead, ahead))
    mean, cov = 20 + 0.6**ahead * (series.iloc[29] - 20), 4 * weights @ weights.T
    after = series.to_numpy()[30:]
    sums = np.tril(np.ones((10, 10))) * ~np.isnan(after)
    laws = {
        "predicted": (mean, np.diag(cov)),
        "pointwise": (after - mean, np.diag(cov)),
        "cumulative": (sums @ np.nan_to_num(after - mean), np.diag(sums @ cov @ sums.T)),
    }
    for name, (centre, variance) in laws.items():
        table, sd = getattr(known, name), np.sqrt(variance)
        assert table.index.equals(MONTHS[30:])
        exact = np.c_[centre, sd + 0 * centre, np.transpose(stats.norm.interval(0.9, centre, sd))]
        np.testing.assert_allclose(table / sd[:, None], exact / sd[:, None], atol=0.1)
    summary, total = known.summary(), sums[-1] @ mean
    np.testing.assert_allclose(summary.loc["cumulative", list(known.cumulative)], known.cumulative.iloc[-1])
    np.testing.assert_allclose(9 * summary.loc["average"].iloc[:-1], summary.loc["cumulative"].iloc[:-1])
    bounds = np.nansum(after) / np.array(stats.norm.interval(0.9, total, sd[-1]))[::-1] - 1
    np.testing.assert_allclose(summary.loc["relative", ["lower", "upper"]], bounds, atol=0.01)
    assert summary.loc["average", "p_value"] == pytest.approx(2 * stats.norm.sf(centre[-1] / sd[-1]), abs=0.002)


def test_the_plot_shows_the_tables(known):
    figure = known.plot()
    for ax, table in zip(figure.axes, (known.predicted, known.pointwise, known.cumulative), strict=True):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), table["mean"])
    plt.close(figure)
    with pytest.raises(TypeError, match=r"what seqppl\.impact returns"):
        seqppl.plots.impact(known.fit)


@pytest.mark.parametrize(
    ("index", "starts"),
    [
        (MONTHS, [30, "2022-07", "2022-06-15", datetime.date(2022, 7, 1), pd.Period("2022Q3"), MONTHS[30]]),
        (MONTHS.tz_localize("Asia/Tokyo"), ["2022-07-01", pd.Timestamp("2022-06-30 15:00", tz="UTC")]),
        (MONTHS.to_period("M"), [30, "2022-07", "2022Q3", pd.Timestamp("2022-07-20"), np.datetime64("2022-07")]),
        (pd.RangeIndex(1870, 1910, name="year"), [1900, "1900", 1899.5, 30]),
        (pd.RangeIndex(1, 41, name="t"), [31]),
        (pd.RangeIndex(40), [30, np.int64(30)]),
    ],
)
def test_the_start_is_a_time_or_a_position(index, starts):
    data = as_sequences(pd.Series(np.arange(40.0) / 3, index))
    for start in starts:
        assert from_time(data, start, "start").tolist() == [False] * 30 + [True] * 10, start


@pytest.mark.parametrize("kind", [pd.date_range, pd.period_range])
def test_among_dates_a_year_is_a_year_unless_it_may_be_a_position(kind):
    short, long = (
        as_sequences(pd.Series(np.arange(n) / 3, kind("2019-01-01", periods=n, freq="D"))) for n in (400, 2100)
    )
    assert from_time(short, 2020, "start").argmax() == from_time(long, "2020-01-01", "start").argmax() == 365
    assert from_time(long, 2000, "start").argmax() == 2000
    with pytest.raises(ValueError, match=r'a year or a position.*"2020-01-01".*"2024-07-13'):
        from_time(long, 2020, "start")


@pytest.mark.parametrize("start", [0, -5, 40, "2019-05", "2020-01-01", "2023-05"])
def test_an_intervention_outside_the_data_is_refused(series, start):
    with pytest.raises(ValueError, match="outside the data, which runs from 2020-01-01 to 2023-04-01"):
        seqppl.impact(zoo.AR(1), series, start=start)


def test_other_bad_input(series):
    for start in ("soon", None, [30], 30.5, True):
        with pytest.raises(ValueError, match="start must be a time such as"):
            seqppl.impact(zoo.AR(1), series, start=start)
    with pytest.raises(ValueError, match="holds symbols"):
        seqppl.impact(zoo.Markov(), list("abababba"), start=4)
    with pytest.raises(ValueError, match=r"30 steps before start=30: .*never varies"):
        seqppl.impact(zoo.AR(1, regressors="~ law"), series.to_frame().assign(law=np.arange(40) >= 30), start=30)
    with pytest.raises(ValueError, match="level is the share"):
        seqppl.impact(zoo.AR(1), series, start=30, level=90)


def scaled_by_its_data(y):
    mean = numpyro.sample("mean", dist.Normal(y.mean(), y.std()))
    numpyro.sample("y", Autoregressive([0.3], 0.0, y.std(), offset=mean, length=len(y)), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [zoo.HMM(2, formulas={"mean": "~ scale(x)"}), scaled_by_its_data], ids=["rounded regimes", "own"]
)
def test_nothing_after_the_start_touches_the_fit(model):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"y": rng.normal(np.repeat([0, 4, 0, 4, 0], 12), 0.7).round(), "x": rng.normal(size=60)})
    other, options = table.copy(), {"column": "y", "method": "map", "starts": 2, **QUIET}
    other.loc[48:, "y"] = rng.normal(1e4, 300, 12)
    first, second = (seqppl.impact(model, data, start=48, **options) for data in (table, other))
    pd.testing.assert_frame_equal(first.predicted, second.predicted, check_exact=True)
    other.loc[48:, "x"] += 50
    alone = seqppl.fit(model, table[:48], **options)
    for result in (first, seqppl.impact(model, other, start=48, **options)):
        np.testing.assert_equal(result.fit.model.scales, alone.model.scales)
        np.testing.assert_equal(result.fit.params, alone.params)


@pytest.mark.slow
def test_a_control_series_in_a_panel():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"shop": np.repeat(["a", "b"], [60, 45]), "t": np.r_[0:60, 10:55], "x": rng.normal(size=105)})
    table["x"] += 10 * (table["t"] >= 50)
    table["y"] = 30 + 2 * table["x"] + rng.normal(0, 0.2, 105) + 3 * (table["t"] >= 50)
    options = {"id": "shop", "time": "t", "method": "map", "starts": 2, **QUIET}
    result = seqppl.impact(zoo.AR(1, regressors="~ x"), table, start=50, **options)
    assert result.summary().loc["average", "mean"] == pytest.approx(3, abs=0.5)
    assert result.cumulative.groupby(level=0)["mean"].last().to_dict() == pytest.approx({"a": 30, "b": 15}, rel=0.17)
    plt.close(result.plot(sequence="b"))


@pytest.mark.study
def test_without_an_intervention_the_interval_covers_zero_as_often_as_it_says():
    rng, count, covered = np.random.default_rng(0), 400, []
    options = {"chains": 1, "warmup": 150, "draws": 200, "starts": 1, **QUIET}
    for seed in range(count):
        x = rng.normal(size=75).cumsum()
        y = 100 + 1.5 * x + rng.normal(0, rng.uniform(0.2, 1), 75).cumsum() + rng.normal(size=75)
        model, data = zoo.Structural(regressors="~ x"), pd.DataFrame({"y": y, "x": x})
        result = seqppl.impact(model, data, start=60, seed=seed, **options)
        rows = pd.concat([result.summary().loc[["cumulative"]], result.pointwise.iloc[[0, -1]]])
        covered.append(((rows["lower"] <= 0) & (rows["upper"] >= 0)).to_numpy())
    print("Coverage of the cumulative, first and last effects:", np.mean(covered, 0))
    assert all(stats.binomtest(int(hits), count, 0.9).pvalue > 0.01 for hits in np.sum(covered, 0))
