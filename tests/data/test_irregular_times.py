"""Data in continuous time: reading it, adding rows to it, and what each model refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from seqppl import zoo
from seqppl.data import as_sequences, covariate_table, with_future
from seqppl.data.inserting import asked_times, with_future_times, with_times
from seqppl.data.new_data import read_like

MOVES = [(1, 2), (2, 3), (1, 3)]
VISITS = pd.DataFrame(
    {"id": list("aaabbb"), "years": [0, 0.4, 1.7, 0, 1.1, 3.0], "state": [1, 2, 3, 1, 1, 2], "x": [0, 1, 1, 5, 6, 7.0]}
)
DATES = pd.Timestamp("2020-03-01") + pd.to_timedelta([0, 1, 4, 11, 16, 30], "D")


def read(model, table=VISITS):
    return model.read(table, "state", "id", "years")


@pytest.mark.parametrize(
    ("times", "unit", "elapsed"),
    [
        ([2020.04, 2020.11, 2021.02], None, [0, 0.07, 0.98]),
        ([930, 959, 1000], None, [0, 29, 70]),
        ([2**60, 2**60 + 1, 2**60 + 5], None, [0, 1, 5]),
        (["2020-01-01", "2020-01-02 12:00", "2020-01-15"], None, [0, 1.5, 14]),
        (["2020-01-01", "2020-01-08", "2020-01-29"], "weeks", [0, 1, 4]),
        ([20200101, 20200103, 20200201], None, [0, 2, 31]),
        (pd.to_datetime(["2024-03-30", "2024-03-31", "2024-04-01"]).tz_localize("Europe/Paris"), "hour", [0, 24, 47]),
        (pd.to_timedelta([0, 90, 100], "min"), "hour", [0, 1.5, 100 / 60]),
        (["2020-01", "2020-03", "2020-08"], None, [0, 2, 7]),
        (["2020-01", "2020-03", "2020-08"], "day", [0, 60, 213]),
    ],
)
def test_times_are_sorted_and_counted_in_the_unit_and_no_period_is_filled_in(times, unit, elapsed):
    table = pd.DataFrame({"when": times, "y": [1.0, 2, 4]})[::-1]
    data = zoo.OrnsteinUhlenbeck(time_unit=unit).read(table, time="when")
    assert data.values.tolist() == [1, 2, 4]
    assert_allclose(data.elapsed, elapsed, atol=1e-12)


def test_an_index_is_the_time_and_a_forgotten_time_is_an_error():
    assert zoo.OrnsteinUhlenbeck().read(pd.Series([1.0, 2, 4], [5, 0.5, 7])).elapsed.tolist() == [0, 4.5, 6.5]
    assert zoo.OrnsteinUhlenbeck().read(np.array([1.0, 2, 4])).elapsed.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"Name its column with time=.*'years'"):
        zoo.ContinuousTimeMarkov().read(VISITS, "state", "id")


def test_a_model_in_discrete_time_names_those_in_continuous_time():
    named = r"ContinuousTimeMarkov.*ContinuousTimeHMM.*OrnsteinUhlenbeck"
    with pytest.raises(ValueError, match=named):
        read(zoo.Markov())
    with pytest.raises(ValueError, match=named):
        zoo.Markov().read(read(zoo.ContinuousTimeMarkov()))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("b", 4.0, 1), r"from 2 at id b, years 3.0 to 1 at id b, years 4.0, which moves= forbids"),
        (("a", 2.5, 1), r"visit at id a, years 2.5, after the absorbing state 3 at id a, years 1.7"),
        (("a", 2.5, 3), r"visit at id a, years 2.5, after the absorbing state 3"),
        (("b", 1.1, 1), r"Duplicate times .* rows 4 and 6 \(id b, years 1.1"),
        (("b", 4.0, 9), r"Unknown symbol 9 .* id b, years 4.0"),
    ],
)
def test_impossible_rows_are_named(row, message):
    table = pd.concat([VISITS, pd.DataFrame([row], columns=["id", "years", "state"])], ignore_index=True)
    models = [zoo.ContinuousTimeMarkov(moves=MOVES, exact=[3])]
    models += [zoo.ContinuousTimeHMM(3, "categorical", moves=MOVES, exact=[3])] * ("visit" in message)
    for model in models:
        with pytest.raises(ValueError, match=message):
            model.prepared(read(model, table))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: zoo.ContinuousTimeMarkov(moves=[(1, 1)]), "pairs of different states"),
        (lambda: zoo.ContinuousTimeMarkov(MOVES), "as moves="),
        (lambda: zoo.ContinuousTimeMarkov(moves=MOVES, exact=[2]), "only the entry into an absorbing state"),
        (lambda: zoo.ContinuousTimeMarkov(moves=MOVES, exact=[4]), "names 4, but the states are 1, 2, 3"),
        (lambda: zoo.ContinuousTimeMarkov(moves=MOVES, rates={(2, 1): "~ x"}), "no such move"),
        (lambda: zoo.ContinuousTimeMarkov(time_unit="fortnight"), "time_unit must be one of"),
        (lambda: zoo.ContinuousTimeHMM(2, moves=MOVES), "There are 2 states"),
        (lambda: zoo.ContinuousTimeHMM(3, moves=MOVES, initial="stationary"), "not stationary"),
        (lambda: zoo.ContinuousTimeHMM(3, "categorical", moves=MOVES, exact=[3], misread=[(2, 3)]), "not exact"),
        (lambda: (model := zoo.ContinuousTimeHMM(3, moves=MOVES, exact=[3])).prepared(read(model)), "known="),
        (
            lambda: (model := zoo.ContinuousTimeMarkov(moves=MOVES)).prepared(read(model), {"rates": np.ones((3, 3))}),
            "from 2 to 1 must be 0",
        ),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_steps_are_the_median_gap_or_the_calendar_of_regular_dates():
    def ahead(times):
        return zoo.OrnsteinUhlenbeck().read(pd.Series(1.0, times)).extended(2)[0].index[-2:]

    assert list(ahead(DATES)) == list(DATES[-1] + pd.to_timedelta([5, 10], "D"))
    assert ahead(pd.date_range("2020-01-31", periods=4, freq="ME")).day.tolist() == [31, 30]
    training = read(zoo.ContinuousTimeMarkov())
    newcomer = read_like(VISITS[:1], training, (), ())
    assert_allclose(newcomer.extended(1)[0].elapsed, [0, 1.1])
    with pytest.raises(ValueError, match="was in numbers in the training data, but is in dates here"):
        read_like(VISITS.assign(years=DATES), training, (), ())


def test_a_covariate_of_the_rates_holds_until_it_is_given_again():
    data = read(zoo.ContinuousTimeMarkov(rates="~ x + years"), VISITS.assign(x=VISITS["x"].where(VISITS.index != 5)))
    assert covariate_table(with_future(data, 1, None, ["x"])[0], ["x"])["x"].tolist() == [0, 1, 1, 1, 5, 6, 6, 6]
    longer, is_new = with_future_times(data, {"id": ["b", "b"], "years": [9, 4], "x": [2, 3]}, None, ["x"])
    assert longer.index[is_new].tolist() == [("b", 4), ("b", 9)]
    assert longer.covariates["x"][is_new].tolist() == [3, 2]

    longer, rows = with_times(data, *asked_times(data, [2.0, 0.4]), ["x", "years"])
    assert longer.index[rows].tolist() == [("a", 2), ("a", 0.4), ("b", 2), ("b", 0.4)]
    assert covariate_table(longer, ["x", "years"]).iloc[rows].to_numpy().tolist() == [
        [1, 2],
        [1, 0.4],
        [6, 1.1],
        [5, 0],
    ]


def test_times_that_make_no_sense_are_refused():
    data = read(zoo.ContinuousTimeMarkov())
    with pytest.raises(ValueError, match=r"id b, years 2.0, which is not after the last row"):
        with_future_times(data, [2.0], None, ())
    with pytest.raises(ValueError, match=r"id a, years -1, which is before the first row"):
        with_times(data, *asked_times(data, -1), ())
    with pytest.raises(ValueError, match="names id c, which the data lacks"):
        asked_times(data, {"id": ["c"], "years": [1]})
    with pytest.raises(ValueError, match="counts steps"):
        asked_times(as_sequences([1.0, 2.0]), [5])


@pytest.mark.parametrize("typed", ["WELL", "well.", "\uff57ell", "Dead"])
def test_a_state_that_is_typed_in_two_ways_is_refused_unless_both_are_named(typed):
    table, model = VISITS.assign(state=["well", typed, "well"] * 2), zoo.ContinuousTimeMarkov(exact=["dead"])
    with pytest.raises(ValueError, match="one label typed in two ways"):
        model.prepared(read(model, table))
    named = zoo.ContinuousTimeMarkov(["well", typed])
    assert named.prepared(read(named, table)).state_labels == ["well", typed]
