"""Whatever `save` accepts, `load` returns whole, and so does pickle."""

import datetime
import enum
import json
import pickle
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from dateutil.relativedelta import FR
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.distributions import constraints
from pandas import offsets
from pandas.tseries.holiday import USFederalHolidayCalendar
from saved.whole import assert_same, assert_same_fit

import seqppl
from seqppl import zoo
from seqppl.distributions import Autoregressive
from seqppl.results.saving import encoding

pytestmark = pytest.mark.filterwarnings("ignore::seqppl.FitWarning", "ignore::pandas.errors.PerformanceWarning")
seeded = settings(derandomize=True, deadline=None, max_examples=150)
Y = np.random.default_rng(0).normal(size=24)


def through_json(value):
    arrays = {}
    return encoding.decode(json.loads(json.dumps(encoding.encode(value, arrays))), arrays)


def fitted(model, data, **options):
    return seqppl.fit(model, data, method="map", starts=1, progress=False, **options)


def assert_comes_back(fit, folder, model=None):
    fit.save(folder / "fit.nc")
    copies = [seqppl.load(folder / "fit.nc", model)] + ([] if model else [pickle.loads(pickle.dumps(fit))])
    for copy in copies:
        assert_same_fit(copy, fit)
        assert_same(copy.forecast(9), fit.forecast(9))


HOLIDAYS = ["2020-01-20", "2020-02-17", "2020-02-20", "2020-03-02"]
CALENDARS = [
    *map(pd.tseries.frequencies.to_offset, ["D", "B", "W-WED", "SME", "BQS-FEB", "YE-JUN", "WOM-3FRI", "90min", "ms"]),
    pd.DateOffset(months=1),
    pd.DateOffset(months=1, day=31),
    pd.DateOffset(weeks=1, hours=3),
    pd.DateOffset(months=1, day=1, weekday=FR(2)),
    offsets.CustomBusinessDay(holidays=HOLIDAYS, weekmask="Sun Mon Tue Wed Thu"),
    offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar()),
    offsets.CustomBusinessDay(calendar=np.busdaycalendar("1010100", HOLIDAYS)),
    offsets.CustomBusinessMonthBegin(holidays=HOLIDAYS),
    offsets.BusinessHour(start=["08:00", "14:00"], end=["12:00", "19:00"]),
    offsets.CustomBusinessHour(start="10:00", holidays=HOLIDAYS),
    offsets.MonthEnd(normalize=True),
    offsets.FY5253Quarter(weekday=5, startingMonth=1, variation="last"),
    offsets.Easter(),
]
ZONES = [None, "UTC", "America/New_York", "Asia/Kolkata", datetime.timezone(datetime.timedelta(hours=-3.5))]


@seeded
@given(st.sampled_from(CALENDARS), st.integers(1, 3), st.sampled_from(ZONES), st.sampled_from(["ms", "us", "ns"]))
def test_every_calendar_comes_back_and_goes_on_as_it_would(calendar, multiple, zone, unit):
    dates = pd.date_range("2020-01-15 12:00", periods=4, freq=multiple * calendar, tz=zone, unit=unit, name="when")
    copy = through_json(dates)
    assert copy.equals(dates) and copy.dtype == dates.dtype and copy.name == dates.name
    assert [dates[-1] + k * copy.freq for k in range(1, 20)] == [dates[-1] + k * dates.freq for k in range(1, 20)]


@pytest.mark.parametrize(
    "index",
    [
        *(pd.date_range("2020-01-15", periods=len(Y), freq=CALENDARS[k]) for k in (9, 13, 17)),
        pd.date_range("2020-03-01", periods=len(Y), tz="Europe/London"),
        pd.period_range("2020", periods=len(Y), freq="2Q-MAR"),
        pd.timedelta_range("1h", periods=len(Y), freq="20s"),
        pd.RangeIndex(10, 10 + 5 * len(Y), 5),
    ],
)
def test_a_fit_keeps_its_calendar(index, tmp_path):
    assert_comes_back(fitted(zoo.AR(1), pd.Series(Y, index)), tmp_path)


SCALARS = st.one_of(
    st.none(),
    st.integers(),
    st.floats(),
    st.text(st.characters()),
    st.binary(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times().map(lambda time: time.replace(fold=0)),
    st.datetimes().map(lambda time: time.replace(fold=0)),
    st.timedeltas(),
    st.sampled_from([pd.NA, pd.NaT, pd.Timestamp("2020", tz="Asia/Tokyo"), pd.Period("2020Q1"), pd.Interval(0, 1.5)]),
    st.sampled_from([True, np.float32(0.1), np.int8(3), np.bool_(True), pd.Timedelta(1), range(2, 9, 3)]),
)


@seeded
@given(
    st.recursive(
        SCALARS,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=6,
    )
)
def test_labels_and_settings_keep_their_types(value):
    assert repr(through_json(value)) == repr(value)


@pytest.mark.parametrize("repeats", [1, 100])
def test_columns_keep_their_types(repeats):
    columns = {
        "text": ["a", None, "\0"],
        "objects": pd.Series(["a", 1, Decimal("0.10")], dtype=object),
        "old text": pd.Series(["a", "b", "\udc80"], dtype=object),
        "string": pd.array(["a", None, "b"], "string"),
        "masked": pd.array([1, None, 2**62 + 1], "Int64"),
        "arrow": pd.array([1.5, None, 2], "double[pyarrow]"),
        ("a", "tuple"): pd.Categorical([3, 1, None], [3, 2, 1], ordered=True),
        7: pd.cut([1, 2, 3], 2),
        "small": np.array([1, 2, 3], np.uint8),
        "flag": [True, False, True],
        "when": pd.to_datetime(["2020-01-01", None, "2021-06-01"]).tz_localize("Europe/Paris"),
        "span": pd.to_timedelta([1, None, 3], "s"),
        "period": pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M"),
    }
    table = pd.concat([pd.DataFrame(columns)] * repeats, ignore_index=True)
    assert_same(through_json(table), table)
    index = pd.MultiIndex.from_frame(table[["objects", "when", 7]])
    assert_same(through_json(index), index)


EYE = np.eye(2)
PRIORS = [
    dist.Wishart(4.0, 2 * EYE),
    dist.Wishart(4.0, rate_matrix=2 * EYE),
    dist.InverseWishart(4.0, 2 * EYE),
    dist.WishartCholesky(4.0, 2 * EYE),
    dist.MultivariateNormal(np.ones(2), precision_matrix=3 * EYE),
    dist.MultivariateStudentT(5.0, np.ones(2), EYE),
    dist.LKJ(3, 2.0),
    dist.LKJCholesky(3, 2.0, "cvine"),
    dist.TruncatedNormal(1.0, 2.0, low=0.0),
    dist.TruncatedCauchy(1.0, 2.0, low=0.0, high=4.0),
    dist.InverseGamma(2.0, 3.0),
    dist.LogNormal(1.0, 2.0).expand((3,)).to_event(1),
    dist.Dirichlet(jnp.ones((2, 2))),
    dist.Beta(2.0, 3.0),
    dist.FoldedDistribution(dist.StudentT(3.0)),
    dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(np.arange(2.0))),
    dist.ImproperUniform(constraints.positive, (), ()),
    dist.VonMises(1.0, 2.0),
]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_a_prior_comes_back(prior):
    assert_same(through_json(prior), prior)


def test_a_prior_that_its_constructor_would_not_give_again_is_left_to_the_user():
    altered = dist.LogNormal(0.0, 1.0)
    altered.base_dist = dist.Normal(5.0, 1.0)
    assert not any(
        map(encoding.is_portable, [altered, dist.Normal().mask(False), type("Normal", (dist.Normal,), {})()])
    )


@pytest.mark.slow
def test_any_name_may_be_a_sites(tmp_path):
    names = ["draw", "chain", "a/b", "a|b", ".", "", "nul\0", "_nc4_non_coord_x", "time", "é"]

    def model(y):
        means = [numpyro.sample(name, dist.Normal(k, 1)) for k, name in enumerate(names)]
        numpyro.sample("y/z", Autoregressive(jnp.zeros(1), sum(means), 1.0, length=len(y)), obs=y)

    assert_comes_back(fitted(model, Y), tmp_path, model)


@pytest.mark.slow
def test_ids_and_symbols_keep_their_types(tmp_path):
    symbols = [bool(y > 0) for y in Y]
    assert_comes_back(fitted(zoo.Markov(), {1: symbols[:12], "b": symbols[12:]}), tmp_path)


def test_what_a_file_cannot_hold_is_refused_before_anything_is_written(tmp_path):
    site = enum.Enum("Site", "NORTH SOUTH")
    fit = fitted(zoo.AR(1), pd.Series(Y, pd.RangeIndex(len(Y), name=site.NORTH)))
    with pytest.raises(ValueError, match=r"cannot hold <Site.NORTH"):
        fit.save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())
