import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from kernels.helpers import assert_close, quick_jit
from scipy.linalg import toeplitz
from statsmodels.tsa.arima_process import arma_acovf

from seqppl.kernels import autoregression

pytestmark = pytest.mark.usefixtures("float64")

from_partial = quick_jit(autoregression.from_partial_autocorrelations)
predictors = quick_jit(autoregression.short_history_predictors)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(arrays(int, 4, elements=st.integers(-9, 9)))
def test_predictors_solve_the_normal_equations(tenths):
    coefficients = np.asarray(from_partial(tenths / 10))
    weights, variances, stationary = map(np.asarray, predictors(coefficients))
    assert stationary
    assert_close(np.diagonal(weights, -1), tenths / 10)
    autocov = arma_acovf(np.append(1, -coefficients), [1], 5)
    for k in range(1, 5):
        best = np.linalg.solve(toeplitz(autocov[:k]), autocov[1 : k + 1])
        assert_close(weights[k], np.pad(best, (0, 4 - k)), 1e-7)
        assert_close(variances[k], autocov[0] - best @ autocov[1 : k + 1], 1e-7)


def test_stationarity_is_that_of_the_roots():
    for coefficients in np.random.default_rng(0).normal(0, 0.5, (100, 4)):
        weights, variances, stationary = predictors(coefficients)
        assert bool(stationary) == (np.abs(np.roots(np.append(1, -coefficients))).max() < 1)
        assert np.isfinite(weights).all() and np.isfinite(variances).all()
