import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.regression.linear_model import OLS, yule_walker
from statsmodels.tsa.ar_model import AutoReg
from support import published, reference_table

from seqppl.reference import ar_least_squares, ar_yule_walker

both_estimators = pytest.mark.parametrize("estimator", [ar_least_squares, ar_yule_walker])


def series():
    return 3 + lfilter([1], [1, -0.6, 0.3], np.random.default_rng(0).normal(size=200))


@pytest.mark.parametrize("order", [0, 1, 4])
def test_least_squares_matches_statsmodels(order):
    fit, peer = ar_least_squares(series(), order), AutoReg(series(), order).fit()
    assert_allclose([fit.intercept, *fit.coefficients], peer.params, rtol=1e-10)
    assert_allclose([fit.noise_sd**2, fit.log_likelihood], [peer.sigma2, peer.llf], rtol=1e-10)


def test_least_squares_drops_the_rows_that_touch_a_gap():
    y = pd.Series(series())
    y[[0, 50, 51, 120]] = np.nan
    peer = OLS(y, np.column_stack([np.ones(len(y)), y.shift(1), y.shift(2)]), missing="drop").fit()
    fit = ar_least_squares(y, 2)
    assert_allclose([fit.intercept, *fit.coefficients, fit.log_likelihood], [*peer.params, peer.llf])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("order", [1, 4])
def test_yule_walker_matches_statsmodels(order):
    fit, peer = ar_yule_walker(series(), order), yule_walker(series(), order, method="mle")
    assert_allclose([*fit.coefficients, fit.noise_sd], [*peer[0], peer[1]], rtol=1e-10)
    assert_allclose(fit.intercept / (1 - fit.coefficients.sum()), series().mean())


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_yule_walker_is_stationary_even_for_explosive_data(seed, order):
    y = lfilter([1], [1, -1.1], np.random.default_rng(seed).normal(size=40))
    assert (np.abs(np.roots([1, *-ar_yule_walker(y, order).coefficients])) < 1).all()


@both_estimators
@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1.0), (0.0, 1e-9)])
def test_estimates_do_not_depend_on_units(estimator, offset, unit):
    plain, moved = estimator(series(), 2), estimator(offset + unit * series(), 2)
    assert_allclose(moved.coefficients, plain.coefficients, rtol=1e-6)
    assert_allclose(moved.noise_sd, unit * plain.noise_sd, rtol=1e-6)
    expected_intercept = unit * plain.intercept + offset * (1 - plain.coefficients.sum())
    assert_allclose(moved.intercept, expected_intercept, rtol=1e-6)


@both_estimators
@pytest.mark.parametrize(
    ("y", "order", "message"),
    [
        ([1, 2, 4], 2, "too few points"),
        ([0.1] * 20, 1, "constant"),
        ([1, np.nan, 2, np.nan, 4, np.nan, 3], 1, "gap"),
        ([np.nan] * 9, 1, "missing"),
        ([1, 2, np.inf, 3, 5], 1, "infinite at time step 2"),
        ([1, 3, 2, 5, 4], -1, "order must be"),
        ([1, 3, 2, 5, 4], 1.5, "order must be"),
    ],
)
def test_bad_input_is_refused(estimator, y, order, message):
    with pytest.raises(ValueError, match=message):
        estimator(y, order)


def test_least_squares_refuses_a_degenerate_regression():
    with pytest.raises(ValueError, match="no noise"):
        ar_least_squares(0.1 * np.arange(20), 1)
    with pytest.raises(ValueError, match="collinear"):
        ar_least_squares([*range(20), 3], 2)


@pytest.mark.parametrize(
    ("case_id", "estimator"),
    [("sunspots_ar9_ols", ar_least_squares), ("sunspots_ar4_yule_walker", ar_yule_walker)],
)
def test_published_sunspots(case_id, estimator):
    case = published(case_id)
    fit = estimator(reference_table(case["file"])["sunspots"], len(case["figures"]["ar"]))
    fields = {"ar": "coefficients", "intercept": "intercept", "loglik": "log_likelihood"}
    for name, expected in case["figures"].items():
        assert_allclose(getattr(fit, fields[name]), expected, rtol=0, atol=case["tolerance"][name])
